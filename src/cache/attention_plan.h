#pragma once
#include <cstddef>
#include <span>
#include <vector>

namespace kvsift {

/// Some query rows of one head, over some of its entries.
struct AttentionTask {
  size_t head;
  size_t row_begin;
  size_t row_end;
  size_t entry_begin;
  size_t entry_end;
  /// Where a head is split: this is task `part` of `parts` with the same rows.
  size_t part = 0;
  size_t parts = 1;
  size_t split = 0;            // Numbers the splits of the layer.
  size_t first_state_row = 0;  // Where the states of the split's first part start.

  size_t cost() const { return (row_end - row_begin) * (entry_end - entry_begin); }
};

/// Cuts one layer's attention into tasks for threads to take in turn. The result depends on the arguments alone,
/// never on timing, so the same input gives the same bits.
struct AttentionPlan {
  std::vector<AttentionTask> tasks;  // The costliest first, so that the threads finish together.
  size_t splits = 0;
  size_t state_rows = 0;

  /// `head_sizes` include the `tokens` new entries. With one thread, no head is split. Reuses the vector's memory.
  void Make(std::span<const size_t> head_sizes, size_t tokens, size_t group, size_t threads);
};

}  // namespace kvsift

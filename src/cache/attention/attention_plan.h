#pragma once
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace kvsift {

/// Some query rows of a KV head. They count from the first token of `sequence`, and may run on into later sequences.
struct HeadRows {
  size_t sequence;
  size_t head;
  size_t begin;
  size_t end;

  size_t size() const { return end - begin; }
};

struct AttentionTask {
  HeadRows rows;
  size_t entry_begin;
  size_t entry_end;
  std::optional<size_t> split = {};  // Unset if it has all of its rows' entries.
  size_t state_offset = 0;           // In a split, the float at which its states go.

  size_t cost() const { return rows.size() * (entry_end - entry_begin); }
};

/// Rows whose entries are divided between tasks. Each of its parts has a state for every row.
struct AttentionSplit {
  HeadRows rows;
  size_t parts;
  size_t state_offset;
  size_t tasks_left = 0;
};

/// One sequence's side of a KV head.
struct HeadLoad {
  size_t tokens;
  size_t entries;       // With the new ones.
  size_t state_floats;  // Per row.
  size_t shared = 0;    // Entries, in whole pages, that are the very ones of the sequence before.
  bool is_indivisible = false;
  bool sees_ahead = false;
};

/// Cuts one layer's attention into tasks for threads to take in turn. The result depends on the arguments alone,
/// never on timing, so the same input gives the same bits.
class AttentionPlan {
 public:
  /// `loads` is [head][sequence]. Reuses the vectors' memory.
  void Make(std::span<const HeadLoad> loads, size_t sequences, size_t group, size_t threads);

  std::vector<AttentionTask> tasks;  // The costliest first, so that the threads finish together.
  std::vector<AttentionSplit> splits;
  size_t state_floats = 0;

 private:
  size_t PartsFor(size_t rows, size_t entries) const;
  void OpenSplit(HeadRows rows, size_t parts, size_t row_floats);
  /// Adds `parts` tasks for `rows`, whose states start `first_row` rows into the split that was opened last.
  void AddParts(HeadRows rows, size_t begin, size_t end, size_t parts, size_t first_row, size_t row_floats);
  void AddAlone(HeadRows rows, const HeadLoad& load, size_t most_rows);
  void AddTogether(HeadRows rows, std::span<const HeadLoad> members, size_t shared);

  size_t group_ = 1;
  size_t fair_cost_ = 0;
};

}  // namespace kvsift

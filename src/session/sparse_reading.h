#pragma once
#include <optional>

#include "cache/sparse/page_means.h"
#include "session/sequence.h"

namespace kvsift {

/// A text's last tokens, which are most often a question, attend to everything.
inline constexpr size_t kDenseTail = 64;

/// Makes the passes of one text sparse, if the sequence's plan asks for that. The sequence may not be cut meanwhile.
class SparseReading {
 public:
  explicit SparseReading(Sequence& sequence) : sequence_(sequence) {}
  SparseReading(const SparseReading&) = delete;
  SparseReading& operator=(const SparseReading&) = delete;
  ~SparseReading() { sequence_.lent = 0; }

  /// Readies the next pass, and returns the most of the text's `remaining` tokens that it may take.
  size_t Prepare(size_t remaining);
  /// `share` is that pass.
  void Apply(PassShare& share);

 private:
  Sequence& sequence_;
  std::optional<PageMeans> means_;
};

}  // namespace kvsift

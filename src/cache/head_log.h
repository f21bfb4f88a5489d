#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cache/page_list.h"

namespace kvsift {

inline constexpr size_t kLogPageFloats = 128;

/// Floats that a method has gathered about one head, in pages that count towards the cache's memory.
class HeadLog {
 public:
  explicit HeadLog(std::shared_ptr<PagePool> pool) : pages_(std::move(pool), kLogPageFloats * sizeof(float)) {}

  size_t size() const { return size_; }
  size_t bytes() const { return pages_.bytes(); }
  std::vector<float> Read() const;

  /// Sets the floats from `first` on. Any that were skipped become NaN.
  void Write(size_t first, std::span<const float> values);
  /// Adds to the floats, which start at 0.
  void Add(std::span<const float> values);

  /// Makes Compact safe to call: after it, Compact neither allocates nor throws.
  void PrepareWrite() { pages_.PrepareWrite(0, Pages(size_)); }
  /// Keeps the floats at `kept`, which ascends and may run past the end.
  void Compact(std::span<const uint32_t> kept);

 private:
  static size_t Pages(size_t floats);
  float& At(size_t index) const;

  PageList pages_;
  size_t size_ = 0;
};

/// One HeadLog for every head of a cache.
struct Log {
  bool follows_entries;  // It has a float per slot, which moves and goes with its entry. Otherwise it holds sums.
  size_t end = 0;        // The tokens before this one have been dealt with.
  std::vector<HeadLog> heads = {};
};

}  // namespace kvsift

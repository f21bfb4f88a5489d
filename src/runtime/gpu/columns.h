#pragma once
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace kvsift {

/// The columns that a sequence's entries lie in, oldest first. The first ones mostly lie in their own, and are not
/// listed.
class Columns {
 public:
  explicit Columns(size_t in_place = 0) : in_place_(in_place) {}

  size_t size() const { return in_place_ + rest_.size(); }
  size_t in_place() const { return in_place_; }
  std::span<const uint32_t> rest() const { return rest_; }
  uint32_t operator[](size_t index) const {
    return index < in_place_ ? static_cast<uint32_t>(index) : rest_[index - in_place_];
  }

  /// So that adding so many cannot fail.
  void Reserve(size_t more) {
    if (rest_.size() + more > rest_.capacity()) rest_.reserve(2 * (rest_.size() + more));
  }
  void Add(size_t column) {
    if (rest_.empty() && column == in_place_) {
      ++in_place_;
    } else {
      rest_.push_back(static_cast<uint32_t>(column));
    }
  }
  void Truncate(size_t count) {
    in_place_ = std::min(in_place_, count);
    rest_.resize(count - in_place_);
  }
  void DropFirst(size_t count) {
    if (count == 0) return;
    rest_.insert(rest_.begin(), in_place_, 0);
    std::iota(rest_.begin(), rest_.begin() + static_cast<ptrdiff_t>(in_place_), 0);
    in_place_ = 0;
    rest_.erase(rest_.begin(), rest_.begin() + static_cast<ptrdiff_t>(count));
  }

 private:
  size_t in_place_;
  std::vector<uint32_t> rest_;
};

}  // namespace kvsift

#include "cache/head_log.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"

namespace kvsift {

size_t HeadLog::Pages(size_t floats) { return DivideUp(floats, kLogPageFloats); }

float& HeadLog::At(size_t index) const {
  return reinterpret_cast<float*>(pages_.data()[index / kLogPageFloats])[index % kLogPageFloats];
}

std::vector<float> HeadLog::Read() const {
  std::vector<float> values(size_);
  for (size_t i = 0; i < size_; ++i) values[i] = At(i);
  return values;
}

void HeadLog::Write(size_t first, std::span<const float> values) {
  const size_t end = first + values.size();
  pages_.PrepareWrite(std::min(first, size_) / kLogPageFloats, Pages(end));
  for (size_t i = size_; i < first; ++i) At(i) = std::numeric_limits<float>::quiet_NaN();
  for (size_t i = first; i < end; ++i) At(i) = values[i - first];
  size_ = std::max(size_, end);
}

void HeadLog::Add(std::span<const float> values) {
  pages_.PrepareWrite(0, Pages(values.size()));
  for (size_t i = 0; i < values.size(); ++i) At(i) = values[i] + (i < size_ ? At(i) : 0);
  size_ = std::max(size_, values.size());
}

void HeadLog::Compact(std::span<const uint32_t> kept) {
  size_ = std::ranges::lower_bound(kept, size_) - kept.begin();
  for (size_t i = 0; i < size_; ++i) At(i) = At(kept[i]);
  pages_.Truncate(Pages(size_));
}

}  // namespace kvsift

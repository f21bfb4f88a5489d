#include "kernels/entries.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/entries.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

using Halves = hn::Rebind<hwy::float16_t, Floats>;

void ToHalves(const float* from, size_t count, hwy::float16_t* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreN(hn::DemoteTo(Halves(), hn::LoadN(Floats(), from + i, count - i)), Halves(), to + i, count - i);
  }
}

void FromHalves(const hwy::float16_t* from, size_t count, float* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreN(hn::PromoteTo(Floats(), hn::LoadN(Halves(), from + i, count - i)), Floats(), to + i, count - i);
  }
}

/// With no `direction`, each key's length; else its dot product with that.
template <typename Element>
void ReduceKeysOf(const PagedHead& head, const float* direction, std::span<float> results) {
  for (size_t slot = 0; slot < head.size; slot += kLanes) {
    const auto* keys = reinterpret_cast<const Element*>(head.key(slot));
    Vector sum = hn::Zero(Floats());
    for (size_t c = 0; c < head.layout.key_size; ++c) {
      const Vector channel = LoadFloats(keys + c * kPageEntries);
      sum = hn::MulAdd(channel, direction == nullptr ? channel : hn::Set(Floats(), direction[c]), sum);
    }
    hn::StoreN(direction == nullptr ? hn::Sqrt(sum) : sum, Floats(), &results[slot], head.size - slot);
  }
}

void ReduceKeys(const PagedHead& head, const float* direction, std::span<float> results) {
  (head.layout.key_type == CacheType::kF32 ? ReduceKeysOf<float> : ReduceKeysOf<hwy::float16_t>)(head, direction,
                                                                                                 results);
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {
namespace {

HWY_EXPORT(ToHalves);
HWY_EXPORT(FromHalves);
HWY_EXPORT(ReduceKeys);

template <size_t kBytes>
void CopyStrided(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride, size_t count) {
  for (size_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
}

void CopyKey(const PageLayout& layout, const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) {
  if (layout.key_type == CacheType::kF32) {
    CopyStrided<4>(from, from_stride, to, to_stride, layout.key_size);
  } else {
    CopyStrided<2>(from, from_stride, to, to_stride, layout.key_size);
  }
}

}  // namespace

void EncodeFloats(std::span<const float> from, CacheType type, std::byte* to) {
  if (type == CacheType::kF32) {
    std::memcpy(to, from.data(), from.size_bytes());
  } else {
    HWY_DYNAMIC_DISPATCH(ToHalves)(from.data(), from.size(), reinterpret_cast<hwy::float16_t*>(to));
  }
}

void DecodeFloats(const std::byte* from, CacheType type, std::span<float> to) {
  if (type == CacheType::kF32) {
    std::memcpy(to.data(), from, to.size_bytes());
  } else {
    HWY_DYNAMIC_DISPATCH(FromHalves)(reinterpret_cast<const hwy::float16_t*>(from), to.size(), to.data());
  }
}

void WriteKey(const PagedHead& head, size_t slot, const float* key) {
  alignas(float) std::byte row[kMaxHeadSize * sizeof(float)];
  EncodeFloats({key, head.layout.key_size}, head.layout.key_type, row);
  CopyKey(head.layout, row, 1, head.key(slot), kPageEntries);
}

void ReadKey(const PagedHead& head, size_t slot, float* key) {
  alignas(float) std::byte row[kMaxHeadSize * sizeof(float)];
  CopyKey(head.layout, head.key(slot), kPageEntries, row, 1);
  DecodeFloats(row, head.layout.key_type, {key, head.layout.key_size});
}

void WriteValue(const PagedHead& head, size_t slot, const float* value) {
  const PageLayout& layout = head.layout;
  std::byte* row = head.value(slot);
  EncodeFloats({value, layout.value_size}, layout.value_type, row);
  std::fill(row + layout.value_size * ElementBytes(layout.value_type), row + layout.value_row_bytes(), std::byte{0});
}

void ReadValue(const PagedHead& head, size_t slot, float* value) {
  DecodeFloats(head.value(slot), head.layout.value_type, {value, head.layout.value_size});
}

void KeyNorms(const PagedHead& head, std::span<float> norms) { HWY_DYNAMIC_DISPATCH(ReduceKeys)(head, nullptr, norms); }

void ProjectKeys(const PagedHead& head, const float* direction, std::span<float> products) {
  HWY_DYNAMIC_DISPATCH(ReduceKeys)(head, direction, products);
}

void GatherEntries(const PagedHead& head, std::span<const uint32_t> kept, size_t first, const PagedHead& to) {
  for (size_t slot = first; slot < kept.size(); ++slot) {
    CopyKey(head.layout, head.key(kept[slot]), kPageEntries, to.key(slot), kPageEntries);
    std::memmove(to.value(slot), head.value(kept[slot]), head.layout.value_row_bytes());
    to.tag(slot) = head.tag(kept[slot]);
  }
}

}  // namespace kvsift
#endif

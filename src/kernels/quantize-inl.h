// Blocks of q8_0 and q4_0, and the Hadamard rotation that precedes them.
#if defined(KVSIFT_KERNELS_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_QUANTIZE_INL_H
#undef KVSIFT_KERNELS_QUANTIZE_INL_H
#else
#define KVSIFT_KERNELS_QUANTIZE_INL_H
#endif

#include <bit>
#include <cmath>

#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

using Codes = hn::Rebind<int8_t, Floats>;

inline constexpr size_t kHalfBlock = kBlockChannels / 2;

constexpr size_t BlockBytes(CacheType type) { return PageSection{type, 0, kBlockChannels}.entry_bytes(); }

/// The rotation mixes runs of this many channels: the largest power of two that divides them.
constexpr size_t HadamardSize(size_t channels) { return size_t{1} << std::countr_zero(channels); }

/// The rotation's steps between floats that lie from `least` to under `most` apart, which is at least a vector.
HWY_INLINE void Butterflies(float* data, size_t count, size_t least, size_t most) {
  for (size_t gap = least; gap < most; gap *= 2) {
    for (size_t run = 0; run < count; run += 2 * gap) {
      for (size_t i = run; i < run + gap; i += kLanes) {
        const Vector a = LoadFloats(data + i);
        const Vector b = LoadFloats(data + i + gap);
        StoreFloats(hn::Add(a, b), data + i);
        StoreFloats(hn::Sub(a, b), data + i + gap);
      }
    }
  }
}

/// Spreads each channel over all, so that an outlier no longer sets its block's scale. It keeps dot products, and is
/// its own inverse. `channels` are whole blocks.
HWY_INLINE void Hadamard(float* row, size_t channels) {
  const Floats d;
  const size_t size = HadamardSize(channels);
  const auto lanes = hn::Iota(Integers(), 0);
  const Vector norm = hn::Set(d, 1 / std::sqrt(static_cast<float>(size)));
  for (size_t c = 0; c < channels; c += kLanes) {
    Vector own = hn::Mul(LoadFloats(row + c), norm);
    for (size_t gap = 1; gap < kLanes; gap *= 2) {
      const auto bit = hn::Set(Integers(), static_cast<int32_t>(gap));
      const Vector other = hn::TableLookupLanes(own, hn::IndicesFromVec(d, hn::Xor(lanes, bit)));
      own = hn::IfThenElse(hn::RebindMask(d, hn::TestBit(lanes, bit)), hn::Sub(other, own), hn::Add(other, own));
    }
    StoreFloats(own, row + c);
  }
  Butterflies(row, channels, kLanes, size);
}

/// What a block of a rotated query is rounded to multiples of.
HWY_INLINE float QueryStep(const float* block, CacheType type) {
  Vector largest = hn::Set(Floats(), 1e-30F);
  for (size_t c = 0; c < kBlockChannels; c += kLanes) largest = hn::Max(largest, hn::Abs(LoadFloats(block + c)));
  return hn::ReduceMax(Floats(), largest) / QueryLevels(type);
}

HWY_INLINE hn::Vec<Integers> LoadCodes(const std::byte* from) {
  return hn::PromoteTo(Integers(), hn::LoadU(Codes(), reinterpret_cast<const int8_t*>(from)));
}

/// The codes of some channels in the first half of a block, and of those half a block later.
struct CodePair {
  Vector low;
  Vector high;
};

/// A block's bytes lie `stride` apart.
template <CacheType kType>
HWY_INLINE CodePair LoadCodePair(const std::byte* from, size_t stride) {
  const Floats d;
  const auto codes = LoadCodes(from);
  if constexpr (kType == CacheType::kQ8) {
    return {hn::ConvertTo(d, codes), hn::ConvertTo(d, LoadCodes(from + kHalfBlock * stride))};
  } else {
    return {hn::ConvertTo(d, hn::ShiftRight<28>(hn::ShiftLeft<28>(codes))), hn::ConvertTo(d, hn::ShiftRight<4>(codes))};
  }
}

/// Writes a block's codes and returns its scale. The float furthest from 0 takes the lowest code, and the scale is then
/// fitted to the codes by least squares. A float that is not finite makes the scale so too.
template <CacheType kType>
HWY_INLINE float QuantizeBlock(const float* block, std::byte* to) {
  constexpr float kLowest = kType == CacheType::kQ4 ? -8 : -128;
  const Floats d;
  Vector least = hn::Zero(d);
  Vector most = least;
  for (size_t c = 0; c < kBlockChannels; c += kLanes) {
    least = hn::Min(least, LoadFloats(block + c));
    most = hn::Max(most, LoadFloats(block + c));
  }
  const float low = hn::ReduceMin(d, least);
  const float high = hn::ReduceMax(d, most);
  const float extreme = high > -low ? high : low;
  const Vector steps = hn::Set(d, std::abs(extreme) > 1e-20F ? kLowest / extreme : 0);
  Vector products = hn::Zero(d);
  Vector squares = products;
  const auto encode = [&](size_t c) HWY_ATTR {
    const Vector exact = LoadFloats(block + c);
    const Vector code = hn::Min(hn::Round(hn::Mul(exact, steps)), hn::Set(d, -kLowest - 1));
    products = hn::MulAdd(exact, code, products);
    squares = hn::MulAdd(code, code, squares);
    return hn::ConvertTo(Integers(), code);
  };
  const auto store = [&](hn::Vec<Integers> codes, size_t c) HWY_ATTR {
    hn::StoreU(hn::DemoteTo(Codes(), codes), Codes(), reinterpret_cast<int8_t*>(to) + c);
  };
  for (size_t c = 0; c < kHalfBlock; c += kLanes) {
    const auto first = encode(c);
    const auto second = encode(c + kHalfBlock);
    if constexpr (kType == CacheType::kQ8) {
      store(first, c);
      store(second, c + kHalfBlock);
    } else {
      store(hn::OrAnd(hn::ShiftLeft<4>(second), first, hn::Set(Integers(), 15)), c);
    }
  }
  return hn::ReduceSum(d, products) / HWY_MAX(hn::ReduceSum(d, squares), 1.0F);
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

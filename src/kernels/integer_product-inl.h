// The inner loop of attention on quantised pages, for AVX2 and AVX-512: queries and weights are rounded to 16 bits, so
// that one instruction multiplies two lines of codes by them. The two lie half a block apart, as q4_0's nibbles do.
// No guard: block_product-inl.h includes it once for each such target, and a toggle would need all of them.
#include <array>

#include "hwy/highway.h"
#include "kernels/page_product-inl.h"
#include "kernels/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

static_assert(kPageEntries == kBlockChannels);

using Words = hn::Repartition<int16_t, Floats>;
using Sums = hn::Vec<Integers>;

inline constexpr size_t kBlockVectors = kBlockChannels / kLanes;
inline constexpr size_t kWords = 2 * kLanes;

/// Of floats that are not negative. NaN is the largest, so that it shows in the result.
HWY_INLINE Vector Larger(Vector a, Vector b) {
  return hn::BitCast(Floats(), hn::Max(hn::BitCast(Integers(), a), hn::BitCast(Integers(), b)));
}

/// What a word of 1 stands for, so that the largest of these sizes just fits a word.
HWY_INLINE Vector StepFor(Vector sizes) {
  const Sums largest = hn::MaxOfLanes(Integers(), hn::BitCast(Integers(), Larger(sizes, hn::Set(Floats(), 1e-30F))));
  return hn::Mul(hn::BitCast(Floats(), largest), hn::Set(Floats(), 1.0F / INT16_MAX));
}

/// A float for each channel of a block, or each entry of a page.
using Block = std::array<Vector, kBlockVectors>;

/// Rounds a block's floats times their factors, and writes each word of its first half beside that of its second.
HWY_INLINE void RoundPairs(const float* block, const Block& factors, float* pairs) {
  // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
  const auto round = [&](size_t v) HWY_ATTR {
    return hn::BitCast(Integers(),
                       hn::MulAdd(LoadFloats(block + v * kLanes), factors[v], hn::Set(Floats(), 0x1.8p23F)));
  };
  for (size_t v = 0; v < kBlockVectors / 2; ++v) {
    const Sums second = hn::ShiftLeft<16>(round(v + kBlockVectors / 2));
    const auto both = hn::OddEven(hn::BitCast(Words(), second), hn::BitCast(Words(), round(v)));
    StoreFloats(hn::BitCast(Floats(), both), pairs + v * kLanes);
  }
}

/// Queries lie as [block][row], each in the room of its floats: its pairs of words, and then its step.
HWY_INLINE void PackQueryBlocks(const float* channels, size_t count, size_t row, float* panel) {
  for (size_t c = 0; c < count; c += kBlockChannels) {
    Vector sizes = hn::Zero(Floats());
    for (size_t i = c; i < c + kBlockChannels; i += kLanes) sizes = Larger(sizes, hn::Abs(LoadFloats(channels + i)));
    const Vector step = StepFor(sizes);
    Block factors;
    for (Vector& factor : factors) factor = hn::Div(hn::Set(Floats(), 1), step);
    float* pairs = panel + c * kPanelRows + row * kBlockChannels;
    RoundPairs(channels + c, factors, pairs);
    pairs[kHalfBlock] = hn::GetLane(step);
  }
}

/// `half` chooses q4_0's nibble.
template <CacheType kType>
HWY_INLINE hn::Vec<Words> LoadWords(const std::byte* from, size_t half) {
  const auto bytes =
      hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<int8_t, Words>(), reinterpret_cast<const int8_t*>(from)));
  if constexpr (kType == CacheType::kQ8) return bytes;
  return half == 0 ? hn::ShiftRight<12>(hn::ShiftLeft<12>(bytes)) : hn::ShiftRight<4>(bytes);
}

/// The codes of a value's block, from a channel on.
template <CacheType kType>
HWY_INLINE hn::Vec<Words> LoadChannels(const std::byte* block, size_t channel) {
  if constexpr (kType == CacheType::kQ4 && kWords == kBlockChannels) {
    const auto twice = hn::LoadDup128(hn::Rebind<int8_t, Words>(), reinterpret_cast<const int8_t*>(block));
    const auto shifts = hn::IfThenElse(hn::FirstN(Words(), kHalfBlock), hn::Set(Words(), 12), hn::Set(Words(), 8));
    return hn::ShiftRight<12>(hn::Shl(hn::PromoteTo(Words(), twice), shifts));
  } else {
    return LoadWords<kType>(block + channel % BlockBytes(kType), channel / kHalfBlock);
  }
}

/// Each row's sums for kWords columns.
template <size_t kRows>
class PairSums {
 public:
  HWY_INLINE PairSums() {
#pragma GCC unroll 32
    for (size_t i = 0; i < kRows * 2; ++i) sums_[i / 2][i % 2] = hn::Zero(Integers());
  }

  /// The rows' pairs lie a block apart.
  HWY_INLINE void AddProducts(const float* pairs, hn::Vec<Words> first, hn::Vec<Words> second) {
    const auto lower = hn::InterleaveLower(Words(), first, second);
    const auto upper = hn::InterleaveUpper(Words(), first, second);
#pragma GCC unroll 16
    for (size_t row = 0; row < kRows; ++row) {
      const auto pair = hn::BitCast(Words(), hn::Set(Floats(), pairs[row * kBlockChannels]));
      Sums unused = hn::Zero(Integers());  // On x86, both products of a pair go into the first sum.
      sums_[row][0] = hn::ReorderWidenMulAccumulate(Integers(), pair, lower, sums_[row][0], unused);
      sums_[row][1] = hn::ReorderWidenMulAccumulate(Integers(), pair, upper, sums_[row][1], unused);
      // Or GCC would make all the products first, and run out of registers.
      asm volatile("" : "+v"(sums_[row][0].raw), "+v"(sums_[row][1].raw));
    }
  }

  /// In the order of the columns, which interleaving within each 128 bits has mixed.
  HWY_INLINE Vector At(size_t row, size_t vector) const {
    const auto& [lower, upper] = sums_[row];
#if HWY_TARGET == HWY_AVX2
    return hn::ConvertTo(Floats(), vector == 0 ? hn::ConcatLowerLower(Integers(), upper, lower)
                                               : hn::ConcatUpperUpper(Integers(), upper, lower));
#else
    HWY_ALIGN static constexpr int32_t kOrder[2][kLanes] = {
        {0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23},
        {8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15, 28, 29, 30, 31}};
    const auto order = hn::SetTableIndices(Integers(), kOrder[vector]);
    return hn::ConvertTo(Floats(), hn::TwoTablesLookupLanes(Integers(), lower, upper, order));
#endif
  }

 private:
  Sums sums_[kRows][2];
};

/// What one AddProducts reads.
template <CacheType kType>
inline constexpr size_t kStepBytes = kWords * BlockBytes(kType) / kHalfBlock;

template <CacheType kType, size_t kRows>
void MultiplyKeyBlocks(const PageProduct& product) {
  const size_t blocks = product.depth / kBlockChannels;
  const auto* scales = reinterpret_cast<const hwy::float16_t*>(product.right);
  const std::byte* codes = product.right + blocks * PageSection::kBlockScaleBytes;
  const std::byte* upcoming = product.upcoming;
  constexpr size_t kHalfBytes = (BlockBytes(kType) - kHalfBlock) * kPageEntries;
  for (size_t block = 0; block < blocks; ++block, upcoming += PageSection::kBlockScaleBytes) {
    __builtin_prefetch(upcoming, 0, 2);
    const float* queries = product.left + block * kBlockChannels * kPanelRows;
    for (size_t column = 0; column < kPageEntries; column += kWords) {
      PairSums<kRows> sums;
      const std::byte* line = codes + block * BlockBytes(kType) * kPageEntries + column;
#pragma GCC unroll 2
      for (size_t k = 0; k < kHalfBlock; ++k, line += kPageEntries, upcoming += kStepBytes<kType>) {
        __builtin_prefetch(upcoming + PageSection::kBlockScaleBytes, 0, 2);
        sums.AddProducts(queries + k, LoadWords<kType>(line, 0), LoadWords<kType>(line + kHalfBytes, 1));
      }
      float* result = product.result + column;
      const hwy::float16_t* own_scales = scales + block * kPageEntries + column;
      const Vector key_scales[] = {LoadFloats(own_scales), LoadFloats(own_scales + kLanes)};
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * 2; ++i) {
        float* to = result + i / 2 * kBlockEntries + i % 2 * kLanes;
        const Vector scale =
            hn::Mul(key_scales[i % 2], hn::Set(Floats(), queries[i / 2 * kBlockChannels + kHalfBlock]));
        StoreFloats(hn::MulAdd(sums.At(i / 2, i % 2), scale, block == 0 ? hn::Zero(Floats()) : LoadFloats(to)), to);
      }
    }
  }
}

/// A value's scale goes into its weight. All the blocks of a row share one step: the rotation has made them alike.
template <CacheType kType, size_t kRows>
void MultiplyValueBlocks(const PageProduct& product) {
  const size_t blocks = product.columns / kBlockChannels;
  const size_t result_stride = product.result_stride;
  const size_t stride = blocks * BlockBytes(kType);
  const std::byte* codes = product.right + blocks * PageSection::kBlockScaleBytes;
  const std::byte* upcoming = product.upcoming;
  // An unused slot holds anything.
  const auto scales = [&](size_t block, size_t v) HWY_ATTR {
    const auto* all = reinterpret_cast<const hwy::float16_t*>(product.right);
    const Vector loaded = LoadFloats(all + block * kPageEntries + v * kLanes);
    if (HWY_LIKELY(product.depth == kPageEntries)) return loaded;
    return hn::IfThenElseZero(hn::FirstN(Floats(), Excess(product.depth, v * kLanes)), loaded);
  };
  Block largest;
  for (size_t v = 0; v < kBlockVectors; ++v) {
    largest[v] = hn::Abs(scales(0, v));
    for (size_t block = 1; block < blocks; ++block) largest[v] = Larger(largest[v], hn::Abs(scales(block, v)));
  }
  Vector steps[kRows];
  for (size_t row = 0; row < kRows; ++row) {
    const float* own = product.left + row * kBlockEntries;
    Vector sizes = hn::Mul(LoadFloats(own), largest[0]);
    for (size_t v = 1; v < kBlockVectors; ++v) sizes = Larger(sizes, hn::Mul(LoadFloats(own + v * kLanes), largest[v]));
    steps[row] = StepFor(sizes);
  }
  HWY_ALIGN float weights[kRows * kPageEntries];
  for (size_t row = 0; row < kRows; ++row) {
    const Vector factor = hn::Div(hn::Set(Floats(), 1), steps[row]);
    for (size_t j = 0; j < kPageEntries; j += kLanes)
      StoreFloats(hn::Mul(LoadFloats(product.left + row * kBlockEntries + j), factor),
                  weights + row * kPageEntries + j);
  }
  for (size_t block = 0; block < blocks; ++block, upcoming += PageSection::kBlockScaleBytes) {
    __builtin_prefetch(upcoming, 0, 2);
    Block own_scales;
    for (size_t v = 0; v < kBlockVectors; ++v) own_scales[v] = scales(block, v);
    HWY_ALIGN float pairs[kRows * kPageEntries];
    for (size_t row = 0; row < kRows; ++row)
      RoundPairs(weights + row * kPageEntries, own_scales, pairs + row * kPageEntries);
#pragma GCC unroll 2
    for (size_t channel = 0; channel < kBlockChannels; channel += kWords) {
      PairSums<kRows> sums;
      const std::byte* line = codes + block * BlockBytes(kType);
#pragma GCC unroll 2
      for (size_t k = 0; k < kHalfBlock; ++k, line += stride, upcoming += kStepBytes<kType>) {
        __builtin_prefetch(upcoming + PageSection::kBlockScaleBytes, 0, 2);
        sums.AddProducts(pairs + k, LoadChannels<kType>(line, channel),
                         LoadChannels<kType>(line + kHalfBlock * stride, channel));
      }
      float* result = product.result + block * kBlockChannels + channel;
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * 2; ++i) {
        float* to = result + i / 2 * result_stride + i % 2 * kLanes;
        StoreFloats(hn::MulAdd(sums.At(i / 2, i % 2), steps[i / 2], LoadFloats(to)), to);
      }
    }
  }
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

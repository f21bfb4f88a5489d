// Weights times a page of quantised values. A value's scale is the same along its block, so it goes into the weights.
#if defined(KVSIFT_KERNELS_VALUE_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_VALUE_PRODUCT_INL_H
#undef KVSIFT_KERNELS_VALUE_PRODUCT_INL_H
#else
#define KVSIFT_KERNELS_VALUE_PRODUCT_INL_H
#endif

#include <bit>

#include "hwy/highway.h"
#include "kernels/page_product-inl.h"
#include "kernels/quantize-inl.h"
#include "kernels/word_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2

inline constexpr Dots kMostValueDots = kMostDots;

/// A page's weights for each block of its values, as words. A row has one step, which is 250 times finer than q8_0.
template <size_t kRows>
class RoundedWeights {
 public:
  HWY_INLINE RoundedWeights(const float* weights, const hwy::float16_t* scales, size_t blocks, size_t entries)
      : weights_(weights), scales_(scales), entries_(entries) {
    // Sizes compare as integers, so that one which is not finite wins, and shows in the result.
    const Floats d;
    const auto larger = [](Vector a, Vector b) HWY_ATTR {
      return hn::BitCast(Floats(), hn::Max(hn::BitCast(Integers(), a), hn::BitCast(Integers(), b)));
    };
    Vector most[kVectors];
#pragma GCC unroll 8
    for (size_t v = 0; v < kVectors; ++v) {
      most[v] = hn::Set(d, 0x1p-24F);
      for (size_t block = 0; block < blocks; ++block) most[v] = larger(most[v], hn::Abs(Scales(block, v)));
    }
#pragma GCC unroll 16
    for (size_t row = 0; row < kRows; ++row) {
      Vector largest = hn::Set(d, 1e-30F);
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) largest = larger(largest, hn::Mul(Weights(row, v), most[v]));
      steps_[row] = std::bit_cast<float>(hn::ReduceMax(Integers(), hn::BitCast(Integers(), largest))) * (1.0F / 32767);
      inverses_[row] = 1 / steps_[row];
    }
  }

  HWY_INLINE void RoundFor(size_t block) {
    const Floats d;
    Vector scales[kVectors];
#pragma GCC unroll 8
    for (size_t v = 0; v < kVectors; ++v) scales[v] = Scales(block, v);
#pragma GCC unroll 16
    for (size_t row = 0; row < kRows; ++row) {
      // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
      const auto level = [&](size_t v) HWY_ATTR {
        return hn::BitCast(Words(), hn::MulAdd(hn::Mul(Weights(row, v), scales[v]), hn::Set(d, inverses_[row]),
                                               hn::Set(d, 0x1.8p23F)));
      };
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; v += 2) {
        hn::Store(hn::BitCast(Integers(), hn::ConcatEven(Words(), level(v + 1), level(v))), Integers(),
                  &pairs_[row][v * kLanes / 2]);
      }
    }
  }

  int32_t pair(size_t row, size_t index) const { return pairs_[row][index]; }
  float step(size_t row) const { return steps_[row]; }

 private:
  static constexpr size_t kVectors = kPageEntries / kLanes;

  HWY_INLINE Vector Weights(size_t row, size_t v) const {
    return LoadFloats(weights_ + row * kBlockEntries + v * kLanes);
  }
  HWY_INLINE Vector Scales(size_t block, size_t v) const {
    const Vector scales = LoadFloats(scales_ + block * kPageEntries + v * kLanes);
    if (HWY_LIKELY(entries_ == kPageEntries)) return scales;
    return hn::IfThenElseZero(hn::FirstN(Floats(), SaturatingSub(entries_, v * kLanes)), scales);
  }

  alignas(64) int32_t pairs_[kRows][kPageEntries / 2];
  float steps_[kRows];
  float inverses_[kRows];
  const float* weights_;
  const hwy::float16_t* scales_;
  size_t entries_;
};

/// Writes each entry's block of q4_0 as bytes, which are 16 times the codes.
HWY_INLINE void WidenHalfBytes(const std::byte* codes, size_t stride, size_t entries, std::byte* lines) {
  const hn::Full128<uint8_t> d;
  for (size_t entry = 0; entry < entries; ++entry) {
    const auto both = hn::LoadU(d, reinterpret_cast<const uint8_t*>(codes + entry * stride));
    auto* to = reinterpret_cast<uint8_t*>(lines + entry * kBlockChannels);
    hn::Store(hn::ShiftLeft<4>(both), d, to);
    hn::Store(hn::And(both, hn::Set(d, 0xF0)), d, to + kHalfBlock);
  }
}

/// A page starts at the same token wherever it lies, so rounding by pages keeps the same bits.
template <CacheType kType, Dots kDots, size_t kRows>
void MultiplyValueBlocks(const PageProduct& product) {
  const Floats d;
  const size_t blocks = product.columns / kBlockChannels;
  const size_t result_stride = product.result_stride;
  const size_t entries = RoundUp(product.depth, 4);
  const auto* scales = reinterpret_cast<const hwy::float16_t*>(product.right);
  const std::byte* codes = product.right + blocks * PageSection::kBlockScaleBytes;
  const std::byte* upcoming = product.upcoming;
  RoundedWeights<kRows> weights(product.left, scales, blocks, product.depth);
  for (size_t block = 0; block < blocks; ++block) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += PageSection::kBlockScaleBytes;
    weights.RoundFor(block);
    ByteLines lines{codes + block * BlockBytes(kType), blocks * BlockBytes(kType), entries, upcoming};
    upcoming += kPageEntries * BlockBytes(kType);
    HWY_ALIGN std::byte widened[kType == CacheType::kQ4 ? kPageEntries * kBlockChannels : 1];
    if constexpr (kType == CacheType::kQ4) {
      WidenHalfBytes(lines.first, lines.stride, entries, widened);
      lines = {widened, kBlockChannels, entries, lines.upcoming};
    }
    for (size_t column = 0; column < kBlockChannels; column += 2 * kLanes) {
      const WordSums<kDots, kRows> sums(
          lines, [&](size_t row, size_t four, size_t pair) { return weights.pair(row, 2 * four + pair); });
      lines.first += 2 * kLanes;
      lines.upcoming += 2 * kLanes * kPageEntries;
      float* result = product.result + block * kBlockChannels + column;
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * 2; ++i) {
        float* to = result + i / 2 * result_stride + i % 2 * kLanes;
        const Vector step = hn::Set(d, kType == CacheType::kQ4 ? weights.step(i / 2) / 16 : weights.step(i / 2));
        StoreFloats(hn::MulAdd(hn::ConvertTo(d, sums.At(i / 2, i % 2)), step, LoadFloats(to)), to);
      }
    }
  }
}

#else

inline constexpr Dots kMostValueDots = Dots::kNone;

template <size_t kRows>
HWY_INLINE void AddProducts(const float* left, Vector first, Vector second, Vector (&sums)[kRows][2]) {
#pragma GCC unroll 16
  for (size_t row = 0; row < kRows; ++row) {
    const Vector factor = hn::Set(Floats(), left[row * kPageEntries]);
    sums[row][0] = hn::MulAdd(factor, first, sums[row][0]);
    sums[row][1] = hn::MulAdd(factor, second, sums[row][1]);
  }
}

/// In floats, since other CPUs have no faster product of words.
template <CacheType kType, Dots kDots, size_t kRows>
void MultiplyValueBlocks(const PageProduct& product) {
  const size_t blocks = product.columns / kBlockChannels;
  const size_t result_stride = product.result_stride;
  const auto* scales = reinterpret_cast<const hwy::float16_t*>(product.right);
  const std::byte* codes = product.right + blocks * PageSection::kBlockScaleBytes;
  const std::byte* upcoming = product.upcoming;
  constexpr size_t kStepBytes = kLanes * BlockBytes(kType) / kHalfBlock;
  for (size_t block = 0; block < blocks; ++block, upcoming += PageSection::kBlockScaleBytes) {
    __builtin_prefetch(upcoming, 0, 2);
    HWY_ALIGN float weights[kRows * kPageEntries];
    for (size_t entry = 0; entry < kPageEntries; entry += kLanes) {
      const Vector scale = LoadFloats(scales + block * kPageEntries + entry);
      for (size_t row = 0; row < kRows; ++row) {
        StoreFloats(hn::Mul(LoadFloats(product.left + row * kBlockEntries + entry), scale),
                    weights + row * kPageEntries + entry);
      }
    }
    for (size_t column = 0; column < kHalfBlock; column += kLanes) {
      float* result = product.result + block * kBlockChannels + column;
      Vector sums[kRows][2];
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * 2; ++i)
        sums[i / 2][i % 2] = LoadFloats(result + i / 2 * result_stride + i % 2 * kHalfBlock);
      const std::byte* right = codes + block * BlockBytes(kType) + column;
      for (size_t k = 0; k < product.depth; ++k, right += blocks * BlockBytes(kType), upcoming += kStepBytes) {
        __builtin_prefetch(upcoming + PageSection::kBlockScaleBytes, 0, 2);
        const CodePair pair = LoadCodePair<kType>(right, 1);
        AddProducts<kRows>(weights + k, pair.low, pair.high, sums);
      }
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * 2; ++i)
        StoreFloats(sums[i / 2][i % 2], result + i / 2 * result_stride + i % 2 * kHalfBlock);
    }
  }
}

#endif

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

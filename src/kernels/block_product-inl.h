// The inner loop of attention on quantised pages, which are read in place.
#if defined(KVSIFT_KERNELS_BLOCK_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_BLOCK_PRODUCT_INL_H
#undef KVSIFT_KERNELS_BLOCK_PRODUCT_INL_H
#else
#define KVSIFT_KERNELS_BLOCK_PRODUCT_INL_H
#endif

#include <array>
#include <type_traits>
#include <utility>

#include "hwy/highway.h"
#include "kernels/key_product-inl.h"
#include "kernels/page_product-inl.h"
#include "kernels/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

template <size_t kRows>
HWY_INLINE void AddProducts(const float* left, Vector first, Vector second, Vector (&sums)[kRows][2]) {
#pragma GCC unroll 16
  for (size_t row = 0; row < kRows; ++row) {
    const Vector factor = hn::Set(Floats(), left[row * kPageEntries]);
    sums[row][0] = hn::MulAdd(factor, first, sums[row][0]);
    sums[row][1] = hn::MulAdd(factor, second, sums[row][1]);
  }
}

/// A value's scale is the same along its block, so it goes into the weights. Those stay floats: as integers they would
/// share a step with their page, and an exact pass, whose pages may start elsewhere, would give another answer.
template <CacheType kType, size_t kRows>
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

using Multipliers = std::array<PageMultiplier, kPanelRows>;

template <CacheType kType, Dots kDots = kMostDots, size_t... kIndex>
Multipliers KeyMultipliers(std::index_sequence<kIndex...> rows) {
  if constexpr (kDots != Dots::kNone) {
    if (CpuDots() != kDots) return KeyMultipliers<kType, static_cast<Dots>(static_cast<int>(kDots) - 1)>(rows);
  }
  return {&MultiplyKeyBlocks<kType, kDots, kIndex + 1>...};
}

template <typename Pass, CacheType kType, size_t... kIndex>
Multipliers BlockMultipliersByRows(std::index_sequence<kIndex...> rows) {
  if constexpr (std::is_same_v<Pass, KeyPass>) {
    return KeyMultipliers<kType>(rows);
  } else {
    return {&MultiplyValueBlocks<kType, kIndex + 1>...};
  }
}

/// The product for any type, and 1 to kPanelRows rows.
template <typename Pass>
PageMultiplier MultiplierFor(CacheType type, size_t rows) {
  constexpr auto kRows = std::make_index_sequence<kPanelRows>();
  // In the order of CacheType.
  static const std::array by_type = {
      MultipliersByRows<Pass, hwy::float16_t>(kRows), MultipliersByRows<Pass, float>(kRows),
      BlockMultipliersByRows<Pass, CacheType::kQ8>(kRows), BlockMultipliersByRows<Pass, CacheType::kQ4>(kRows)};
  return by_type[static_cast<size_t>(type)][rows - 1];
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

// Chooses attention's inner loops by the page's type and the CPU. Quantised pages are read in place.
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
#include "kernels/value_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

using Multipliers = std::array<PageMultiplier, kPanelRows>;

template <typename Pass>
inline constexpr Dots kMostDotsOf = std::is_same_v<Pass, KeyPass> ? kMostDots : kMostValueDots;

template <typename Pass, CacheType kType, Dots kDots = kMostDotsOf<Pass>, size_t... kIndex>
Multipliers BlockMultipliersByRows(std::index_sequence<kIndex...> rows) {
  if constexpr (kDots != Dots::kNone) {
    if (CpuDots() != kDots)
      return BlockMultipliersByRows<Pass, kType, static_cast<Dots>(static_cast<int>(kDots) - 1)>(rows);
  }
  if constexpr (std::is_same_v<Pass, KeyPass>) {
    return {&MultiplyKeyBlocks<kType, kDots, kIndex + 1>...};
  } else {
    return {&MultiplyValueBlocks<kType, kDots, kIndex + 1>...};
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

// Chooses the inner loop of attention for a type of page. Quantised pages are read in place.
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
#include "kernels/page_product-inl.h"

// Integers are used where they have been measured to be faster.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
#include "kernels/integer_product-inl.h"
#else
#include "kernels/float_product-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

template <typename Pass, CacheType kType, size_t... kIndex>
constexpr std::array<PageMultiplier, kPanelRows> BlockMultipliersByRows(std::index_sequence<kIndex...> /*unused*/) {
  if constexpr (std::is_same_v<Pass, KeyPass>) {
    return {&MultiplyKeyBlocks<kType, kIndex + 1>...};
  } else {
    return {&MultiplyValueBlocks<kType, kIndex + 1>...};
  }
}

/// The product for any type, and 1 to kPanelRows rows.
template <typename Pass>
PageMultiplier MultiplierFor(CacheType type, size_t rows) {
  constexpr auto kRows = std::make_index_sequence<kPanelRows>();
  // In the order of CacheType.
  static constexpr std::array kByType = {
      MultipliersByRows<Pass, hwy::float16_t>(kRows), MultipliersByRows<Pass, float>(kRows),
      BlockMultipliersByRows<Pass, CacheType::kQ8>(kRows), BlockMultipliersByRows<Pass, CacheType::kQ4>(kRows)};
  return kByType[static_cast<size_t>(type)][rows - 1];
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

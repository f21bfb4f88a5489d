// The inner loop of attention: a few rows times one page's keys or values, summed in registers.
#if defined(KVSIFT_KERNELS_PAGE_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_PAGE_PRODUCT_INL_H
#undef KVSIFT_KERNELS_PAGE_PRODUCT_INL_H
#else
#define KVSIFT_KERNELS_PAGE_PRODUCT_INL_H
#endif

#include <array>
#include <utility>

#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

inline constexpr size_t kRegisters = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;

/// Rows whose sums, two vectors each, fit in the registers beside the operands.
inline constexpr size_t kPanelRows = kRegisters * 3 / 8;

/// Entries that all the rows of a job go over while they are in the fastest caches.
inline constexpr size_t kBlockEntries = 256;

/// result[row][column] = or += the sum over k of left[row, k] * right[k][column].
struct PageProduct {
  const float* left;
  const std::byte* right;     // The start of a page's section.
  const std::byte* upcoming;  // Fetched into L2 at the pace at which `right` is read.
  size_t depth;
  size_t columns;
  float* result;
  size_t result_stride;
};

/// Queries, packed as [channel][row], times keys.
struct KeyPass {
  static constexpr size_t kRowStride = 1;
  static constexpr size_t kDepthStride = kPanelRows;
  static constexpr bool kAccumulates = false;
};

/// Weights, as [row][entry], times values.
struct ValuePass {
  static constexpr size_t kRowStride = kBlockEntries;
  static constexpr size_t kDepthStride = 1;
  static constexpr bool kAccumulates = true;
};

template <typename Pass, typename Element, size_t kRows, size_t kVectors>
HWY_INLINE void MultiplyColumns(const PageProduct& product, size_t column) {
  const Floats d;
  const size_t columns = product.columns;
  const size_t result_stride = product.result_stride;
  float* result = product.result + column;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 32
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    const float* from = result + i / kVectors * result_stride + i % kVectors * kLanes;
    sums[i / kVectors][i % kVectors] = Pass::kAccumulates ? hn::LoadU(d, from) : hn::Zero(d);
  }
  const float* left = product.left;
  const Element* right = reinterpret_cast<const Element*>(product.right) + column;
  const std::byte* upcoming = product.upcoming + column * product.depth * sizeof(Element);
  constexpr size_t kStepBytes = kVectors * kLanes * sizeof(Element);
  for (size_t k = product.depth; k > 0; --k, left += Pass::kDepthStride, right += columns, upcoming += kStepBytes) {
    for (size_t line = 0; line < kStepBytes; line += 64) __builtin_prefetch(upcoming + line, 0, 2);
    Vector operands[kVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) operands[v] = LoadFloats(right + v * kLanes);
#pragma GCC unroll 16
    for (size_t row = 0; row < kRows; ++row) {
      const Vector factor = hn::Set(d, left[row * Pass::kRowStride]);
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(factor, operands[v], sums[row][v]);
    }
  }
#pragma GCC unroll 32
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(sums[i / kVectors][i % kVectors], d, result + i / kVectors * result_stride + i % kVectors * kLanes);
  }
}

template <typename Pass, typename Element, size_t kRows>
void MultiplyPage(const PageProduct& product) {
  size_t column = 0;
  // Few rows need more sums in flight to hide the latency of each.
  if constexpr (4 * kRows + 5 <= kRegisters) {
    for (; column + 4 * kLanes <= product.columns; column += 4 * kLanes) {
      MultiplyColumns<Pass, Element, kRows, 4>(product, column);
    }
  }
  for (; column + 2 * kLanes <= product.columns; column += 2 * kLanes) {
    MultiplyColumns<Pass, Element, kRows, 2>(product, column);
  }
  if constexpr (kLanes == kWidestVector) {
    if (column < product.columns) MultiplyColumns<Pass, Element, kRows, 1>(product, column);
  }
}

using PageMultiplier = void (*)(const PageProduct&);

template <typename Pass, typename Element, size_t... kIndex>
constexpr std::array<PageMultiplier, kPanelRows> MultipliersByRows(std::index_sequence<kIndex...> /*unused*/) {
  return {&MultiplyPage<Pass, Element, kIndex + 1>...};
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

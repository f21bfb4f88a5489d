// Rows of words times lines of bytes. One x86 instruction makes twice as many such products as it does of floats.
#if defined(KVSIFT_KERNELS_WORD_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_WORD_PRODUCT_INL_H
#undef KVSIFT_KERNELS_WORD_PRODUCT_INL_H
#else
#define KVSIFT_KERNELS_WORD_PRODUCT_INL_H
#endif

#include "hwy/highway.h"
#include "kernels/byte_dots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

using Words = hn::Repartition<int16_t, Floats>;

/// Lines of bytes, which are multiplied two at a time.
struct ByteLines {
  const std::byte* first;
  size_t stride;
  size_t count;               // A multiple of 4.
  const std::byte* upcoming;  // Fetched into L2 at the pace at which they are read.
};

/// Each row's sums for two vectors of columns.
template <Dots kDots, size_t kRows>
class WordSums {
 public:
  /// `factors(row, pair)` has the row's two words for that pair of lines.
  template <typename Factors>
  HWY_INLINE WordSums(ByteLines lines, const Factors& factors) {
#pragma GCC unroll 32
    for (size_t i = 0; i < kRows * 2; ++i) sums_[i / 2][i % 2] = hn::Zero(Integers());
#pragma GCC unroll 1
    for (size_t four = 0; four < lines.count / 4; ++four, lines.upcoming += 8 * kLanes) {
      for (size_t line = 0; line < 8 * kLanes; line += 64) __builtin_prefetch(lines.upcoming + line, 0, 2);
#pragma GCC unroll 2
      for (size_t pair = 0; pair < 2; ++pair, lines.first += 2 * lines.stride) {
        const auto even = LoadWords(lines.first);
        const auto odd = LoadWords(lines.first + lines.stride);
        const auto lower = hn::InterleaveLower(Words(), even, odd);
        const auto upper = hn::InterleaveUpper(Words(), even, odd);
#pragma GCC unroll 16
        for (size_t row = 0; row < kRows; ++row) {
          const auto own = hn::BitCast(Words(), hn::Set(Integers(), factors(row, four, pair)));
          sums_[row][0] = Add(lower, own, sums_[row][0]);
          sums_[row][1] = Add(upper, own, sums_[row][1]);
        }
      }
    }
  }

  /// Interleaving works within each 128 bits, so those are put back in order here.
  HWY_INLINE Sums At(size_t row, size_t vector) const {
    const auto& [lower, upper] = sums_[row];
#if HWY_TARGET == HWY_AVX3
    HWY_ALIGN static constexpr int32_t kOrder[kLanes] = {0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23};
    const auto order = hn::Add(hn::Load(Integers(), kOrder), hn::Set(Integers(), static_cast<int32_t>(8 * vector)));
    return hn::TwoTablesLookupLanes(Integers(), lower, upper, {order.raw});
#elif HWY_TARGET == HWY_AVX2
    return vector == 0 ? hn::ConcatLowerLower(Integers(), upper, lower)
                       : hn::ConcatUpperUpper(Integers(), upper, lower);
#else
    static_assert(kLanes == 4);
    return vector == 0 ? lower : upper;
#endif
  }

 private:
  static HWY_INLINE hn::Vec<Words> LoadWords(const std::byte* from) {
    return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<int8_t, Words>(), reinterpret_cast<const int8_t*>(from)));
  }

  static HWY_INLINE Sums Add(hn::Vec<Words> codes, hn::Vec<Words> factors, Sums sums) {
    if constexpr (kDots == Dots::kNone) {
      return InRegister(hn::Add(sums, hn::WidenMulPairwiseAdd(Integers(), codes, factors)));
    } else {
      return AddWordDots(hn::BitCast(Integers(), codes), hn::BitCast(Integers(), factors), sums);
    }
  }

  Sums sums_[kRows][2];
};

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

// Queries times a page of quantised keys, in integers. Every instruction set gives the same sums.
#if defined(KVSIFT_KERNELS_KEY_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_KEY_PRODUCT_INL_H
#undef KVSIFT_KERNELS_KEY_PRODUCT_INL_H
#else
#define KVSIFT_KERNELS_KEY_PRODUCT_INL_H
#endif

#include <array>
#include <bit>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/page_product-inl.h"
#include "kernels/quantize-inl.h"
#include "kernels/word_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

/// A lane holds a *quad*: four bytes of one key. A block is multiplied in two sweeps over its quads: for q4_0, one for
/// each half of the bytes; for q8_0, one for each byte of the query's words. With no Dots, q8_0 goes by WordSums.
constexpr size_t BlockQuads(CacheType type) { return BlockBytes(type) / 4; }

/// What is added to each code where the instruction wants it unsigned.
constexpr int CodeOffset(CacheType type, Dots dots) {
  if (type == CacheType::kQ4) return 8;
  return HWY_ARCH_X86 && dots != Dots::kNone ? 128 : 0;
}

/// One block of a panel's queries, in the room of its floats.
struct [[gnu::may_alias]] RoundedQueries {
  /// [pair of quads][row][quad]. The second sweep's quads follow the first's.
  std::array<std::array<std::array<int32_t, 2>, kPanelRows>, BlockQuads(CacheType::kQ8)> quads;
  std::array<float, kPanelRows> steps;
  std::array<float, kPanelRows> offsets;  // What takes CodeOffset out again.
};
inline constexpr size_t kQueryBlockFloats = kBlockChannels * kPanelRows;
static_assert(sizeof(RoundedQueries) <= kQueryBlockFloats * sizeof(float));

inline void RoundQueryBlock(const float* channels, CacheType type, size_t row, RoundedQueries& to) {
  const Dots dots = CpuDots();
  const float step = QueryStep(channels, type);
  std::array<int8_t, 2 * kBlockChannels> bytes{};
  int total = 0;
  float poison = 0;  // NaN if a channel is not finite, which its integer would hide.
  for (size_t c = 0; c < kBlockChannels; ++c) {
    // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
    const auto level = static_cast<int16_t>(std::bit_cast<int32_t>(channels[c] / step + 0x1.8p23F));
    total += level;
    poison += channels[c] * 0;
    if (type == CacheType::kQ4) {
      bytes[c] = static_cast<int8_t>(level);
    } else if (dots == Dots::kNone) {
      std::memcpy(&bytes[2 * c], &level, sizeof level);
    } else {
      bytes[c] = static_cast<int8_t>((level + 128) >> 8);
      bytes[kBlockChannels + c] = static_cast<int8_t>(level);
    }
  }
  for (size_t pair = 0; pair < to.quads.size(); ++pair) std::memcpy(&to.quads[pair][row], &bytes[8 * pair], 8);
  to.steps[row] = step + poison;
  to.offsets[row] = static_cast<float>(-CodeOffset(type, dots) * total) * step;
}

/// Turns four lines of a byte per entry into one line of quads.
HWY_INLINE void GatherQuads(const std::byte* lines, int32_t* quads) {
#if HWY_TARGET == HWY_AVX3
  HWY_ALIGN static constexpr int32_t kOrder[kLanes] = {0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27};
  const auto transposing = hn::Dup128VecFromValues(Integers(), 0x0C080400, 0x0D090501, 0x0E0A0602, 0x0F0B0703);
  const auto* fours = reinterpret_cast<const int32_t*>(lines);
  for (int half = 0; half < 2; ++half) {
    const auto order = hn::Add(hn::Load(Integers(), kOrder), hn::Set(Integers(), 4 * half));
    const Sums gathered = hn::TwoTablesLookupLanes(Integers(), hn::LoadU(Integers(), fours),
                                                   hn::LoadU(Integers(), fours + kLanes), {order.raw});
    hn::Store(hn::TableLookupBytes(gathered, transposing), Integers(), quads + half * kLanes);
  }
#else
  const hn::CappedTag<uint8_t, kPageEntries> d;
  for (size_t entry = 0; entry < kPageEntries; entry += hn::Lanes(d)) {
    const auto* from = reinterpret_cast<const uint8_t*>(lines) + entry;
    hn::StoreInterleaved4(hn::LoadU(d, from), hn::LoadU(d, from + kPageEntries), hn::LoadU(d, from + 2 * kPageEntries),
                          hn::LoadU(d, from + 3 * kPageEntries), d, reinterpret_cast<uint8_t*>(quads + entry));
  }
#endif
}

/// Each row's sums for two vectors of entries.
template <CacheType kType, Dots kDots, size_t kRows>
class QuadSums {
 public:
  HWY_INLINE QuadSums(const RoundedQueries& queries, const int32_t* quads) {
#pragma GCC unroll 32
    for (size_t i = 0; i < kPairedRows * 2; ++i) sums_[i / 2][i % 2] = hn::Zero(Integers());
    Sweep<0>(queries, quads);
    if constexpr (kType == CacheType::kQ8) {
#pragma GCC unroll 32
      for (size_t i = 0; i < kPairedRows * 2; ++i) sums_[i / 2][i % 2] = hn::ShiftLeft<8>(sums_[i / 2][i % 2]);
    }
    Sweep<1>(queries, quads);
  }

  HWY_INLINE Sums At(size_t row, size_t vector) const {
    if constexpr (kDots == Dots::kMatrix) {
      const Sums first = sums_[row & ~1][vector];
      const Sums second = sums_[row | 1][vector];
      return row % 2 == 0 ? hn::ConcatLowerLower(Integers(), second, first)
                          : hn::ConcatUpperUpper(Integers(), second, first);
    } else if constexpr (kDots == Dots::kNone) {
      return hn::SumsOf2(hn::BitCast(Words(), sums_[row][vector]));
    } else {
      return sums_[row][vector];
    }
  }

 private:
  static constexpr size_t kPairedRows = kDots == Dots::kMatrix ? RoundUp(kRows, 2) : kRows;

  template <size_t kSweep>
  static HWY_INLINE Sums CodesAt(const int32_t* from) {
    const Sums quads = hn::Load(Integers(), from);
    if constexpr (kType == CacheType::kQ4) {
      const Sums half = kSweep == 0 ? quads : hn::ShiftRight<4>(quads);
      return hn::And(hn::Xor(half, hn::Set(Integers(), 0x08080808)), hn::Set(Integers(), 0x0F0F0F0F));
    } else {
      const auto offset = hn::Set(hn::Repartition<uint8_t, Floats>(), CodeOffset(kType, kDots));
      return hn::Xor(quads, hn::BitCast(Integers(), offset));
    }
  }

  static HWY_INLINE Sums Add(Sums codes, Sums factors, Sums sums) {
    if constexpr (kDots != Dots::kNone) {
      return AddDots(codes, factors, sums);
    } else {
      // A block's 16 products of at most 15 * 127 fit in a word.
      const auto pairs = hn::SatWidenMulPairwiseAdd(Words(), hn::BitCast(hn::Repartition<uint8_t, Floats>(), codes),
                                                    hn::BitCast(hn::Repartition<int8_t, Floats>(), factors));
      return InRegister(hn::BitCast(Integers(), hn::Add(hn::BitCast(Words(), sums), pairs)));
    }
  }

  template <size_t kSweep>
  HWY_INLINE void Sweep(const RoundedQueries& queries, const int32_t* quads) {
    constexpr size_t kQuads = BlockQuads(kType);
#pragma GCC unroll 1
    for (size_t pair = kSweep * kQuads / 2; pair < (kSweep + 1) * kQuads / 2; ++pair, quads += 2 * kPageEntries) {
      if constexpr (kDots == Dots::kMatrix) {
#pragma GCC unroll 2
        for (size_t v = 0; v < 2; ++v) {
          const Sums first = CodesAt<kSweep>(quads + v * kLanes);
          const Sums second = CodesAt<kSweep>(quads + kPageEntries + v * kLanes);
#pragma GCC unroll 8
          for (size_t row = 0; row < kRows; row += 2) {
            const Sums factors = hn::LoadU(Integers(), queries.quads[pair][row].data());
            sums_[row][v] = AddMatrixDots(hn::InterleaveLower(Integers(), first, second), factors, sums_[row][v]);
            sums_[row + 1][v] =
                AddMatrixDots(hn::InterleaveUpper(Integers(), first, second), factors, sums_[row + 1][v]);
          }
        }
      } else {
#pragma GCC unroll 2
        for (size_t quad = 0; quad < 2; ++quad) {
          const Sums first = CodesAt<kSweep>(quads + quad * kPageEntries);
          const Sums second = CodesAt<kSweep>(quads + quad * kPageEntries + kLanes);
#pragma GCC unroll 16
          for (size_t row = 0; row < kRows; ++row) {
            const Sums factors = hn::Set(Integers(), queries.quads[pair][row][quad]);
            sums_[row][0] = Add(first, factors, sums_[row][0]);
            sums_[row][1] = Add(second, factors, sums_[row][1]);
          }
        }
      }
    }
  }

  Sums sums_[kPairedRows][2];
};

/// A key's scale and a query's step are applied once to each block's sums.
template <CacheType kType, Dots kDots, size_t kRows>
void MultiplyKeyBlocks(const PageProduct& product) {
  constexpr size_t kQuads = BlockQuads(kType);
  constexpr size_t kCodeBytes = BlockBytes(kType) * kPageEntries;
  constexpr bool kInWords = kType == CacheType::kQ8 && kDots == Dots::kNone;
  const Floats d;
  const size_t blocks = product.depth / kBlockChannels;
  const auto* scales = reinterpret_cast<const hwy::float16_t*>(product.right);
  const std::byte* codes = product.right + blocks * PageSection::kBlockScaleBytes;
  const std::byte* upcoming = product.upcoming;
  for (size_t block = 0; block < blocks; ++block, codes += kCodeBytes, upcoming += kCodeBytes) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += PageSection::kBlockScaleBytes;
    HWY_ALIGN int32_t quads[kQuads * kPageEntries];
#pragma GCC unroll 8
    for (size_t line = 0; !kInWords && line < kCodeBytes; line += 4 * kPageEntries) {
      __builtin_prefetch(upcoming + line, 0, 2);
      __builtin_prefetch(upcoming + line + 64, 0, 2);
      GatherQuads(codes + line, quads + line / 4);
    }
    const auto& queries = *reinterpret_cast<const RoundedQueries*>(product.left + block * kQueryBlockFloats);
    for (size_t column = 0; column < kPageEntries; column += 2 * kLanes) {
      const auto sums = [&]() HWY_ATTR {
        if constexpr (kInWords) {
          return WordSums<kDots, kRows>(
              {codes + column, kPageEntries, kBlockChannels, upcoming + column * kBlockChannels},
              [&](size_t row, size_t four, size_t pair) { return queries.quads[four][row][pair]; });
        } else {
          return QuadSums<kType, kDots, kRows>(queries, quads + column);
        }
      }();
      const hwy::float16_t* own_scales = scales + block * kPageEntries + column;
      const Vector key_scales[] = {LoadFloats(own_scales), LoadFloats(own_scales + kLanes)};
      float* result = product.result + column;
#pragma GCC unroll 32
      for (size_t i = 0; i < kRows * 2; ++i) {
        float* to = result + i / 2 * kBlockEntries + i % 2 * kLanes;
        const Vector dots = hn::MulAdd(hn::ConvertTo(d, sums.At(i / 2, i % 2)), hn::Set(d, queries.steps[i / 2]),
                                       hn::Set(d, queries.offsets[i / 2]));
        StoreFloats(hn::MulAdd(dots, key_scales[i % 2], block == 0 ? hn::Zero(d) : LoadFloats(to)), to);
      }
    }
  }
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

// Attention of many rows on AMX. Each block of entries is split into bf16 once, for all of them.
#if defined(KVSIFT_KERNELS_TILE_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_TILE_ATTENTION_INL_H
#undef KVSIFT_KERNELS_TILE_ATTENTION_INL_H
#else
#define KVSIFT_KERNELS_TILE_ATTENTION_INL_H
#endif

#include "hwy/highway.h"
#include "kernels/quantize-inl.h"
#include "kernels/softmax-inl.h"
#include "kernels/tiles.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

/// See TileProduct. The low parts go `kGap` floats after the high ones.
template <size_t kGap>
struct StoreSplit {
  HWY_INLINE void operator()(Vector first, Vector second, float* to) const {
    const Vector first_high = High(first);
    const Vector second_high = High(second);
    StoreFloats(Pair(first_high, second_high), to);
    StoreFloats(Pair(Low(first, first_high), Low(second, second_high)), to + kGap);
  }

 private:
  using Bits = hn::RebindToUnsigned<Floats>;

  static HWY_INLINE Vector High(Vector floats) {
    const auto rounded = hn::Add(hn::BitCast(Bits(), floats), hn::Set(Bits(), 0x8000));
    return hn::BitCast(Floats(), hn::And(rounded, hn::Set(Bits(), 0xFFFF0000)));
  }
  /// Rounded by Veltkamp's product, since adding to its bits could wrap a NaN around.
  static HWY_INLINE Vector Low(Vector floats, Vector high) {
    const Vector rest = hn::Sub(floats, high);
    return hn::NegMulAdd(rest, hn::Set(Floats(), 65536.0F), hn::Mul(rest, hn::Set(Floats(), 65537.0F)));
  }
  static HWY_INLINE Vector Pair(Vector first, Vector second) {
    return hn::BitCast(Floats(), hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(Bits(), first)), hn::BitCast(Bits(), second),
                                           hn::Set(Bits(), 0xFFFF0000)));
  }
};

/// The second vector lies half a block later, or as many lines of `stride` elements.
template <CacheType kType>
HWY_INLINE CodePair LoadElementPair(const std::byte* elements, size_t block, size_t index, size_t stride,
                                    Vector scale) {
  const std::byte* start = elements + block * stride * BlockBytes(kType);
  if constexpr (kType == CacheType::kF16) {
    const auto* halves = reinterpret_cast<const hwy::float16_t*>(start) + index;
    return {LoadFloats(halves), LoadFloats(halves + kHalfBlock * stride)};
  } else {
    const CodePair codes = LoadCodePair<kType>(start + index, stride);
    return {hn::Mul(codes.low, scale), hn::Mul(codes.high, scale)};
  }
}

/// A step of the product is a block of channels.
template <CacheType kType>
void SplitKeys(const PageSection keys, const std::byte* page, float* tiles) {
  const auto* scales = reinterpret_cast<const hwy::float16_t*>(page + keys.offset);
  const std::byte* elements = page + keys.elements_offset();
  for (size_t block = 0; block < keys.channels / kBlockChannels; ++block, tiles += 4 * kTileFloats) {
    for (size_t half = 0; half < 2; ++half) {
      const Vector scale =
          IsQuantized(kType) ? LoadFloats(scales + block * kPageEntries + half * kLanes) : hn::Zero(Floats());
      for (size_t c = 0; c < kHalfBlock; ++c) {
        const CodePair pair =
            LoadElementPair<kType>(elements, block, c * kPageEntries + half * kLanes, kPageEntries, scale);
        StoreSplit<2 * kTileFloats>()(pair.low, pair.high, tiles + half * kTileFloats + c * kLanes);
      }
    }
  }
}

/// A step is a page, and each block of channels has its own steps. Slots past `entries` become 0.
template <CacheType kType>
void SplitValues(const PageSection values, const std::byte* page, size_t entries, float* tiles) {
  const Floats d;
  const std::byte* elements = page + values.elements_offset();
  const size_t entry_bytes = values.entry_bytes();
  for (size_t block = 0; block < values.channels / kBlockChannels; ++block, tiles += kTileBlock * kBlockChannels) {
    HWY_ALIGN float scales[kPageEntries];
    for (size_t entry = 0; IsQuantized(kType) && entry < kPageEntries; entry += kLanes) {
      StoreFloats(
          LoadFloats(reinterpret_cast<const hwy::float16_t*>(page + values.offset) + block * kPageEntries + entry),
          scales + entry);
    }
    const auto load = [&](size_t entry) HWY_ATTR {
      if (HWY_UNLIKELY(entry >= entries)) return CodePair{hn::Zero(d), hn::Zero(d)};
      return LoadElementPair<kType>(elements + entry * entry_bytes, block, 0, 1,
                                    hn::Set(d, IsQuantized(kType) ? scales[entry] : 0));
    };
    for (size_t entry = 0; entry < kTileRows; ++entry) {
      const CodePair first = load(entry);
      const CodePair second = load(entry + kTileRows);
      StoreSplit<2 * kTileFloats>()(first.low, second.low, tiles + entry * kLanes);
      StoreSplit<2 * kTileFloats>()(first.high, second.high, tiles + kTileFloats + entry * kLanes);
    }
  }
}

class TileAttention {
 public:
  TileAttention(const AttendJob& job, float* scratch)
      : job_(job),
        keys_(job.head.layout.keys()),
        values_(job.head.layout.values()),
        state_stride_(StateStride(job.head.layout)),
        softmax_(job),
        key_tiles_(scratch),
        value_tiles_(key_tiles_ + kTileBlock * keys_.channels),
        weights_(value_tiles_ + kTileBlock * values_.channels),
        queries_(weights_ + kRows * kTileWeightStride),
        states_(queries_ + kMaxJobRows * keys_.channels) {}

  void Run(float* states) {
    const size_t rows = job_.rows();
    const size_t padding = RoundUp(rows, kTileRows) - rows;
    for (size_t row = 0; row < rows; ++row) {
      SplitQuery(job_.row_begin + row, queries_ + row * keys_.channels);
      ends_[row] = job_.seen_end(job_.row_begin + row);
    }
    std::fill_n(queries_ + rows * keys_.channels, padding * keys_.channels, 0.0F);
    std::fill_n(std::copy_n(states, rows * state_stride_, states_), padding * state_stride_, 0.0F);
    const size_t end = ends_[rows - 1];
    for (size_t first = RoundDown(job_.first_seen(job_.row_begin), kPageEntries); first < end; first += kTileBlock) {
      SplitBlock(first, std::min(kTileBlock, end - first));
      for (size_t row = 0; row < rows; row += kRows) AttendToBlock(first, row, std::min(kRows, rows - row));
    }
    std::copy_n(states_, rows * state_stride_, states);
  }

 private:
  static constexpr size_t kRows = 2 * kTileRows;
  static_assert(kMaxJobRows % kRows == 0);

  /// It is rounded as for the integer kernels, so that a token attends alike whatever shares its pass.
  void SplitQuery(size_t row, float* to) const {
    const float* query = job_.queries.at(row / job_.group, row % job_.group);
    const Vector scale = hn::Set(Floats(), job_.scale * std::numbers::log2e_v<float>);
    for (size_t c = 0; c < keys_.channels; c += kLanes)
      StoreFloats(hn::Mul(hn::LoadN(Floats(), query + c, SaturatingSub(job_.head.layout.key_size, c)), scale), to + c);
    if (IsQuantized(keys_.type)) Hadamard(to, keys_.channels);
    for (float* block = to; block < to + keys_.channels; block += kBlockChannels) {
      const Vector step = hn::Set(Floats(), IsQuantized(keys_.type) ? QueryStep(block, keys_.type) : 0);
      const auto load = [&](const float* from) HWY_ATTR {
        return IsQuantized(keys_.type) ? hn::Mul(hn::Round(hn::Div(LoadFloats(from), step)), step) : LoadFloats(from);
      };
      StoreSplit<kLanes>()(load(block), load(block + kLanes), block);
    }
  }

  void SplitBlock(size_t first, size_t entries) {
    using enum CacheType;
    const auto split_keys = keys_.type == kF16 ? SplitKeys<kF16> : keys_.type == kQ8 ? SplitKeys<kQ8> : SplitKeys<kQ4>;
    const auto split_values = values_.type == kF16  ? SplitValues<kF16>
                              : values_.type == kQ8 ? SplitValues<kQ8>
                                                    : SplitValues<kQ4>;
    for (size_t entry = 0; entry < entries; entry += kPageEntries) {
      const std::byte* page = job_.head.page(first + entry);
      split_values(values_, page, entries - entry, value_tiles_ + entry * kBlockChannels);
      split_keys(keys_, page, key_tiles_ + entry * keys_.channels);
    }
  }

  /// Each row fetches its share of the next block.
  void FetchAhead(size_t first, size_t row) const {
    constexpr size_t kPages = kTileBlock / kPageEntries;
    const size_t entry = first + kTileBlock + row % kPages * kPageEntries;
    if (entry >= job_.entry_end) return;
    const std::byte* from = job_.head.page(entry) + row / kPages * fetch_bytes_;
    for (size_t line = 0; line < fetch_bytes_; line += 64) __builtin_prefetch(from + line, 0, 2);
  }

  void AttendToBlock(size_t first, size_t first_row, size_t rows) {
    const auto visible = [&](size_t row) { return std::min(kTileBlock, SaturatingSub(ends_[first_row + row], first)); };
    const size_t entries = RoundUp(visible(rows - 1), kPageEntries);
    if (entries == 0) return;
    float* states = states_ + first_row * state_stride_;
    for (size_t entry = 0; entry < entries; entry += kPageEntries) {
      tiles_.Multiply({queries_ + first_row * keys_.channels, keys_.channels, key_tiles_ + entry * keys_.channels,
                       keys_.channels / kBlockChannels, weights_ + entry, kTileWeightStride, false},
                      rows);
    }
    for (size_t row = 0; row < rows; ++row) {
      FetchAhead(first, first_row + row);
      softmax_.Weigh(job_.row_begin + first_row + row, first, visible(row), entries, weights_ + row * kTileWeightStride,
                     states + row * state_stride_, StoreSplit<kLanes>());
    }
    for (size_t c = 0; c < values_.channels; c += kBlockChannels) {
      tiles_.Multiply({weights_, kTileWeightStride, value_tiles_ + c * kTileBlock, entries / kPageEntries, states + c,
                       state_stride_, true},
                      rows);
    }
  }

  Tiles tiles_;
  const AttendJob& job_;
  PageSection keys_;
  PageSection values_;
  size_t state_stride_;
  size_t fetch_bytes_ = RoundUp(keys_.end() / (job_.rows() * kPageEntries / kTileBlock), 64);
  OnlineSoftmax softmax_;
  float* key_tiles_;
  float* value_tiles_;
  float* weights_;
  float* queries_;
  float* states_;  // With room for whole tiles.
  size_t ends_[kMaxJobRows] = {};
};

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif

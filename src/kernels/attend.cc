#include "kernels/attend.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/key_pages.h"
#include "kernels/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attend.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/block_product-inl.h"
#include "kernels/softmax-inl.h"
#include "kernels/tile_attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

constexpr size_t kBlockFloats = kPanelRows * kBlockEntries;
constexpr size_t kBlockPages = kBlockEntries / kPageEntries;
constexpr size_t kFetchAhead = 2 * kPageEntries;
static_assert(kMaxJobRows % kPanelRows == 0 && kPanelRows <= kWidestVector);

/// Up to kPanelRows rows of a job, which go through the registers together.
struct Panel {
  const AttendJob* job = nullptr;
  size_t first_row = 0;
  size_t rows = 0;
  size_t entry_ends[kPanelRows] = {};
  PageMultiplier multiply_keys = nullptr;
  PageMultiplier multiply_values = nullptr;

  Panel() = default;
  Panel(const AttendJob& whole, size_t first)
      : job(&whole),
        first_row(first),
        rows(std::min(kPanelRows, whole.row_end - first)),
        multiply_keys(MultiplierFor<KeyPass>(whole.head.layout.key_type, rows)),
        multiply_values(MultiplierFor<ValuePass>(whole.head.layout.value_type, rows)) {
    for (size_t row = 0; row < rows; ++row) entry_ends[row] = whole.seen_end(first + row);
  }

  size_t entry_end() const { return entry_ends[rows - 1]; }
};

/// A panel's queries are packed twice: for ordinary pages, and then for narrow ones or those with moved keys.
constexpr size_t PackedFloats(const PageLayout& layout) { return 2 * layout.key_stride(); }

/// A block of f32 keys, for the pages whose keys have moved; and then one of latent values.
constexpr size_t MovedFloats(const PageLayout& layout) {
  if (layout.is_latent) return kBlockEntries * (layout.key_stride() + layout.value_stride());
  return layout.has_moves ? kBlockEntries * layout.key_stride() : 0;
}

/// Turns a page's keys, as [channel][entry], into its values as [entry][channel].
void ValuesOfKeys(const PageLayout& layout, const float* keys, size_t entries, float* values) {
  const Floats d;
  const auto steps = hn::Mul(hn::Iota(Integers(), 0), hn::Set(Integers(), kPageEntries));
  for (size_t c = 0; c < layout.value_stride(); c += kLanes) {
    const auto is_channel = hn::FirstN(d, SaturatingSub(layout.value_size, c));
    for (size_t entry = 0; entry < entries; ++entry) {
      StoreFloats(hn::MaskedGatherIndex(is_channel, d, keys + c * kPageEntries + entry, steps),
                  values + entry * layout.value_stride() + c);
    }
  }
}

/// What a row's sink adds to its sum of weights, which are relative to `highest`.
float SinkWeight(const AttendJob& job, size_t row, float highest) {
  const float* sinks = job.rules.sinks;
  return sinks == nullptr ? 0 : std::exp2(sinks[row % job.group] * std::numbers::log2e_v<float> - highest);
}

/// Logits are in base 2, which saves a product in every exponential.
void PackQueries(const Panel& panel, float* packed) {
  const AttendJob& job = *panel.job;
  const PageLayout& layout = job.head.layout;
  const std::span<const uint16_t> narrow = job.head.narrow_channels;
  const float scale = job.scale * std::numbers::log2e_v<float>;
  HWY_ALIGN float channels[kMaxHeadSize];
  const auto pack = [&](const PageLayout& keys, size_t row, float* to) HWY_ATTR {
    std::fill(channels + keys.key_size, channels + keys.key_stride(), 0.0F);
    if (!IsQuantized(keys.key_type)) {
      for (size_t c = 0; c < keys.key_stride(); ++c) to[c * kPanelRows + row] = channels[c] * scale;
      return;
    }
    for (size_t c = 0; c < keys.key_stride(); ++c) channels[c] *= scale;
    Hadamard(channels, keys.key_stride());
    for (size_t c = 0; c < keys.key_stride(); c += kBlockChannels)
      RoundQueryBlock(channels + c, keys.key_type, row, *reinterpret_cast<RoundedQueries*>(to + c * kPanelRows));
  };
  for (size_t row = 0; row < panel.rows; ++row) {
    const float* query = job.queries.at((panel.first_row + row) / job.group, (panel.first_row + row) % job.group);
    float* second = packed + layout.key_stride() * kPanelRows;
    std::copy_n(query, layout.key_size, channels);
    pack(layout, row, packed);
    if (job.head.narrow_pages > 0) {
      std::ranges::transform(narrow, channels, [&](size_t c) { return query[c]; });
      pack(layout.Narrowed(narrow.size()), row, second);
    }
    for (size_t c = 0; layout.has_moves && c < layout.key_size; ++c) second[c * kPanelRows + row] = query[c] * scale;
  }
}

float HighestLogit(const PageLayout& layout, const float* state) {
  return state[layout.value_stride() + kWidestVector];
}

/// Walks a job's entries block by block, and takes a panel through each: logits, softmax, and weighted values.
class BlockWalk {
 public:
  BlockWalk(const AttendJob& job, size_t block_entries, float* moved_keys)
      : job_(job),
        keys_(job.head.layout.keys()),
        values_(job.head.layout.values()),
        value_channels_(job.head.layout.value_stride()),
        state_stride_(StateStride(job.head.layout)),
        second_half_(values_.offset + keys_.end() - keys_.offset),
        block_entries_(block_entries),
        moved_keys_(moved_keys),
        latent_values_(job.head.layout.is_latent ? moved_keys + block_entries * keys_.channels : nullptr),
        softmax_(job) {}

  void Open(size_t first, bool with_values) {
    first_ = first;
    moved_pages_ = 0;
    const PageLayout& layout = job_.head.layout;
    const bool unpacks_values = layout.is_latent && with_values;
    if (!layout.has_moves && !unpacks_values) return;
    const size_t entries = Visible(job_.entry_end);
    for (size_t entry = 0; entry < entries; entry += kPageEntries) {
      if (!unpacks_values && !HasMovedKeys(job_.head, first + entry)) continue;
      float* keys = moved_keys_ + entry * keys_.channels;
      UnpackKeys(job_.head, first + entry, keys);
      if (layout.has_moves) moved_pages_ |= 1U << (entry / kPageEntries);
      if (unpacks_values)
        ValuesOfKeys(layout, keys, std::min(kPageEntries, entries - entry), latent_values_ + entry * value_channels_);
    }
  }

  /// How many of the block's entries lie before `entry_end`.
  size_t Visible(size_t entry_end) const { return std::min(block_entries_, SaturatingSub(entry_end, first_)); }

  /// A step of the softmax is one page, so a row's bits depend neither on the other rows nor on where a job starts.
  /// Leaves the page's weights in `weights`. Without `with_values`, the states get only their highest logit and total.
  HWY_INLINE void Attend(const Panel& panel, size_t entry, const float* queries, bool with_values, float* weights,
                         float* states) const {
    const auto visible = [&](size_t end) { return std::min(kPageEntries, SaturatingSub(end, first_ + entry)); };
    ComputeLogits(panel, queries, entry, weights);
    if (HWY_LIKELY(visible(panel.entry_ends[0]) == kPageEntries)) {
      softmax_.WeighPage(panel.first_row, panel.rows, first_ + entry, kBlockEntries, weights, state_stride_, states);
    } else {
      for (size_t row = 0; row < panel.rows; ++row) {
        softmax_.Weigh(panel.first_row + row, first_ + entry, visible(panel.entry_ends[row]), kPageEntries,
                       weights + row * kBlockEntries, states + row * state_stride_, StorePlain());
      }
    }
    if (!with_values) return;
    panel.multiply_values({.left = weights,
                           .right = latent_values_ != nullptr
                                        ? reinterpret_cast<const std::byte*>(latent_values_ + entry * value_channels_)
                                        : job_.head.page(first_ + entry) + values_.offset,
                           .upcoming = Upcoming(entry) + second_half_,
                           .depth = visible(panel.entry_end()),
                           .columns = value_channels_,
                           .result = states,
                           .result_stride = state_stride_});
  }

 private:
  /// While a page is read, a later one is fetched in address order.
  const std::byte* Upcoming(size_t entry) const {
    return job_.head.page(std::min(first_ + entry + std::max(block_entries_, kFetchAhead), job_.head.size - 1));
  }

  HWY_INLINE void ComputeLogits(const Panel& panel, const float* queries, size_t entry, float* logits) const {
    const PagedHead& head = job_.head;
    PageMultiplier multiply = panel.multiply_keys;
    PageProduct product{.left = queries,
                        .right = head.page(first_ + entry) + keys_.offset,
                        .upcoming = Upcoming(entry) + values_.offset,
                        .depth = keys_.channels,
                        .columns = kPageEntries,
                        .result = logits,
                        .result_stride = kBlockEntries};
    // The tags too, or the CPU's own prefetcher would lose the stream at each page.
    for (size_t line = 0; line < values_.offset; line += 64) __builtin_prefetch(Upcoming(entry) + line, 0, 2);
    if ((first_ + entry) / kPageEntries < head.narrow_pages) {
      product.left += keys_.channels * kPanelRows;
      product.depth = head.layout.Narrowed(head.narrow_channels.size()).key_stride();
    } else if ((moved_pages_ >> (entry / kPageEntries) & 1) != 0) {
      multiply = MultiplierFor<KeyPass>(CacheType::kF32, panel.rows);
      product.left += keys_.channels * kPanelRows;
      product.right = reinterpret_cast<const std::byte*>(moved_keys_ + entry * keys_.channels);
      product.depth = head.layout.key_size;
    }
    multiply(product);
  }

  const AttendJob& job_;
  PageSection keys_;
  PageSection values_;
  size_t value_channels_;
  size_t state_stride_;
  size_t second_half_;  // Where fetching goes on, once a page's keys have been read.
  size_t block_entries_;
  float* moved_keys_;
  float* latent_values_;
  OnlineSoftmax softmax_;
  size_t first_ = 0;
  uint32_t moved_pages_ = 0;  // A bit for each page of the block that is read from `moved_keys_`.
};

float TotalWeight(const PageLayout& layout, const float* state) {
  return hn::ReduceSum(Floats(), LoadFloats(state + layout.value_stride()));
}

void ClearStates(const PageLayout& layout, size_t rows, float* states) {
  std::fill_n(states, rows * StateStride(layout), 0.0F);
  for (size_t row = 0; row < rows; ++row)
    states[row * StateStride(layout) + layout.value_stride() + kWidestVector] = kNoLogit;
}

void AttendImpl(const AttendJob& job, float* scratch, float* states) {
  const PageLayout& layout = job.head.layout;
  float* weights = scratch;
  float* moved_keys = weights + kBlockFloats;
  float* queries = moved_keys + MovedFloats(layout);
  const size_t spans = 1 + SaturatingSub(job.entry_end, job.entry_begin + 1) / job.span;
  const size_t span_states = job.rows() * StateStride(layout);
  if (!job.resumes) ClearStates(layout, spans * job.rows(), states);
#if HWY_TARGET == HWY_AVX3
  if (SuitsTiles(job)) {
    AttendJob part = job;
    for (size_t span = 0; span < spans; ++span, part.entry_begin = part.entry_end) {
      part.entry_end = part.entry_begin + std::min(job.span, job.entry_end - part.entry_begin);
      TileAttention(part, scratch).Run(states + span * span_states);
    }
    return;
  }
#endif
  Panel panels[kMaxJobRows / kPanelRows];
  const size_t count = DivideUp(job.rows(), kPanelRows);
  for (size_t i = 0; i < count; ++i) {
    panels[i] = Panel(job, job.row_begin + i * kPanelRows);
    PackQueries(panels[i], queries + i * kPanelRows * PackedFloats(layout));
  }
  // With few rows memory is the limit, and a page at a time keeps the pauses in fetching short. Latent entries are
  // so wide that a page fills the fastest cache.
  const size_t block_entries = count == 1 || layout.is_latent ? kPageEntries : kBlockEntries;
  const size_t panel_queries = kPanelRows * PackedFloats(layout);
  const size_t panel_states = kPanelRows * StateStride(layout);
  BlockWalk walk(job, block_entries, moved_keys);
  const size_t begin = RoundDown(job.first_seen(job.row_begin), kPageEntries);
  size_t next_span = spans > 1 ? begin + job.span : SIZE_MAX;
  for (size_t first = begin; first < job.entry_end; first += block_entries) {
    walk.Open(first, true);
    if (first == next_span) {
      states += span_states;
      next_span += job.span;
    }
    for (size_t i = 0; i < count; ++i) {
      for (size_t entry = 0, end = walk.Visible(panels[i].entry_end()); entry < end; entry += kPageEntries)
        walk.Attend(panels[i], entry, queries + i * panel_queries, true, weights, states + i * panel_states);
    }
  }
}

template <Tally kTally>
void TallyColumns(const float* weights, const float* factors, size_t rows, size_t entries, float* mass) {
  const Floats d;
  for (size_t j = 0; j < entries; j += kLanes) {
    Vector total = hn::Zero(d);
    for (size_t row = 0; row < rows; ++row) {
      const Vector weight = hn::LoadU(d, weights + row * kBlockEntries + j);
      const Vector factor = hn::Set(d, factors[row]);
      total = kTally == Tally::kSum ? hn::MulAdd(weight, factor, total) : hn::Max(hn::Mul(weight, factor), total);
    }
    const Vector before = hn::LoadN(d, mass + j, entries - j);
    hn::StoreN(kTally == Tally::kSum ? hn::Add(total, before) : hn::Max(total, before), d, mass + j, entries - j);
  }
}

/// Of a row's weights, with its sink's and those over other entries.
float TotalWithPriors(const AttendJob& job, size_t row, const float* state) {
  const PageLayout& layout = job.head.layout;
  const float highest = HighestLogit(layout, state);
  const float total = TotalWeight(layout, state) + SinkWeight(job, row, highest);
  if (job.priors == nullptr) return total;
  const float* prior = job.priors + (row - job.row_begin) * StateStride(layout);
  return total + TotalWeight(layout, prior) * std::exp2(HighestLogit(layout, prior) - highest);
}

/// One panel's weights are held until its totals are known, so memory is linear in the entries.
void AttendWithMassImpl(const AttendJob& job, const float* token_factors, float* scratch, float* states, float* mass,
                        Tally tally) {
  const auto tally_columns = tally == Tally::kSum ? TallyColumns<Tally::kSum> : TallyColumns<Tally::kMaximum>;
  const PageLayout& layout = job.head.layout;
  const size_t stride = StateStride(layout);
  float* moved_keys = scratch;
  float* queries = moved_keys + MovedFloats(layout);
  float* own_states = queries + kWidestVector * PackedFloats(layout);
  // Each block's weights are followed by the highest logits that those of each page are relative to.
  const auto weights_of = [&](size_t entry) {
    return own_states + kPanelRows * stride + entry / kBlockEntries * (kBlockFloats + kBlockPages * kWidestVector) +
           entry % kBlockEntries;
  };
  const auto bases_of = [&](size_t entry) {
    return weights_of(RoundDown(entry, kBlockEntries)) + kBlockFloats +
           entry / kPageEntries % kBlockPages * kWidestVector;
  };
  BlockWalk walk(job, kBlockEntries, moved_keys);
  for (size_t first = job.row_begin; first < job.row_end; first += kPanelRows) {
    const Panel panel(job, first);
    float* panel_states = states != nullptr ? states + (first - job.row_begin) * stride : own_states;
    const auto highest = [&](size_t row) { return HighestLogit(layout, panel_states + row * stride); };
    if (!job.resumes) ClearStates(layout, panel.rows, panel_states);
    PackQueries(panel, queries);
    for (size_t entry = 0; entry < panel.entry_end(); entry += kPageEntries) {
      if (entry % kBlockEntries == 0) walk.Open(entry, states != nullptr);
      walk.Attend(panel, entry % kBlockEntries, queries, states != nullptr, weights_of(entry), panel_states);
      for (size_t row = 0; row < panel.rows; ++row) bases_of(entry)[row] = highest(row);
    }
    float highests[kWidestVector] = {};
    float shares[kWidestVector] = {};
    for (size_t row = 0; row < panel.rows; ++row) {
      highests[row] = highest(row);
      const float total = TotalWithPriors(job, first + row, panel_states + row * stride);
      shares[row] = (token_factors != nullptr ? token_factors[(first + row) / job.group] : 1) / total;
    }
    for (size_t entry = 0; entry < panel.entry_end(); entry += kPageEntries) {
      float* factors = bases_of(entry);
      for (size_t row = 0; row < panel.rows; row += kLanes) {
        const Vector bases = hn::LoadN(Floats(), factors + row, panel.rows - row);
        StoreFloats(hn::Mul(Exp2(hn::Sub(bases, LoadFloats(highests + row))), LoadFloats(shares + row)), factors + row);
      }
      tally_columns(weights_of(entry), factors, panel.rows, std::min(kPageEntries, panel.entry_end() - entry),
                    mass + entry);
    }
  }
}

void FinishAttentionImpl(const AttendJob& job, const float* states, size_t parts, Rows<float> output) {
  const PageLayout& layout = job.head.layout;
  const size_t values = layout.value_stride();
  const size_t part_stride = job.rows() * StateStride(layout);
  for (size_t row = job.row_begin; row < job.row_end; ++row, states += StateStride(layout)) {
    float highest = kNoLogit;
    for (size_t part = 0; part < parts; ++part)
      highest = std::max(highest, HighestLogit(layout, states + part * part_stride));
    HWY_ALIGN float sum[kMaxHeadSize];
    std::fill_n(sum, values, 0.0F);
    float total = SinkWeight(job, row, highest);
    for (size_t part = 0; part < parts; ++part) {
      const float* state = states + part * part_stride;
      const float factor = std::exp2(HighestLogit(layout, state) - highest);
      total += factor * TotalWeight(layout, state);
      for (size_t c = 0; c < values; ++c) sum[c] += factor * state[c];
    }
    if (IsQuantized(layout.value_type)) Hadamard(sum, values);
    float* out = output.at(row / job.group, row % job.group);
    const float inverse = 1 / total;
    for (size_t c = 0; c < layout.value_size; ++c) out[c] = sum[c] * inverse;
  }
}

void MergeStatesImpl(const PageLayout& layout, size_t rows, const float* states, float* into) {
  const Floats d;
  for (size_t row = 0; row < rows; ++row, states += StateStride(layout), into += StateStride(layout)) {
    if (HighestLogit(layout, states) == kNoLogit) continue;
    const float highest = std::max(HighestLogit(layout, states), HighestLogit(layout, into));
    const Vector own = Exp2(hn::Set(d, HighestLogit(layout, into) - highest));
    const Vector added = Exp2(hn::Set(d, HighestLogit(layout, states) - highest));
    for (size_t c = 0; c <= layout.value_stride(); c += kLanes)
      StoreFloats(hn::MulAdd(LoadFloats(states + c), added, hn::Mul(LoadFloats(into + c), own)), into + c);
    into[layout.value_stride() + kWidestVector] = highest;
  }
}

const char* KernelTargetImpl() {
  if (HWY_TARGET == HWY_AVX3 && UsesTiles()) return "AVX-512 AMX";
  if (CpuDots() == Dots::kNone) return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
  if (HWY_ARCH_X86) return HWY_TARGET == HWY_AVX3 ? "AVX-512 VNNI" : "AVX2 VNNI";
  return CpuDots() == Dots::kMatrix ? "NEON i8mm" : "NEON dot";
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(AttendImpl);
HWY_EXPORT(AttendWithMassImpl);
HWY_EXPORT(FinishAttentionImpl);
HWY_EXPORT(MergeStatesImpl);
HWY_EXPORT(KernelTargetImpl);

size_t AttendScratchFloats(const PageLayout& layout) {
  return std::max(TileScratchFloats(layout), kWidestVector * HWY_NAMESPACE::kBlockEntries +
                                                 HWY_NAMESPACE::MovedFloats(layout) +
                                                 kMaxJobRows * HWY_NAMESPACE::PackedFloats(layout));
}

void Attend(const AttendJob& job, float* scratch, float* states) {
  HWY_DYNAMIC_DISPATCH(AttendImpl)(job, scratch, states);
}

void FinishAttention(const AttendJob& job, const float* states, size_t parts, Rows<float> output) {
  HWY_DYNAMIC_DISPATCH(FinishAttentionImpl)(job, states, parts, output);
}

float LogTotal(const PageLayout& layout, const float* state) {
  const float* totals = state + layout.value_stride();
  return std::log2(std::reduce(totals, totals + kWidestVector)) + totals[kWidestVector];
}

void MergeStates(const PageLayout& layout, size_t rows, const float* states, float* into) {
  HWY_DYNAMIC_DISPATCH(MergeStatesImpl)(layout, rows, states, into);
}

size_t MassScratchFloats(const PageLayout& layout, size_t entries) {
  constexpr size_t kBlock = HWY_NAMESPACE::kBlockEntries;
  return HWY_NAMESPACE::MovedFloats(layout) +
         kWidestVector * (HWY_NAMESPACE::PackedFloats(layout) + StateStride(layout) +
                          DivideUp(entries, kBlock) * (kBlock + HWY_NAMESPACE::kBlockPages));
}

void AttendWithMass(const AttendJob& job, const float* token_factors, float* scratch, float* states, float* mass,
                    Tally tally) {
  HWY_DYNAMIC_DISPATCH(AttendWithMassImpl)(job, token_factors, scratch, states, mass, tally);
}

const char* KernelTarget() { return HWY_DYNAMIC_DISPATCH(KernelTargetImpl)(); }

}  // namespace kvsift
#endif

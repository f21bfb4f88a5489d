#include "kernels/attend.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attend.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/page_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

constexpr float kNoLogit = -std::numeric_limits<float>::infinity();
constexpr size_t kBlockFloats = kPanelRows * kBlockEntries;
static_assert(kMaxJobRows % kPanelRows == 0 && kPanelRows <= kWidestVector);

/// Up to kPanelRows rows of a job, which go through the registers together.
struct Panel {
  const AttendJob& job;
  size_t first_row;
  size_t rows;

  Panel(const AttendJob& whole, size_t first)
      : job(whole), first_row(first), rows(std::min(kPanelRows, whole.row_end - first)) {}

  size_t EntryEnd(size_t row) const {
    return std::min(job.entry_end, job.first_visible + (first_row + row) / job.group);
  }
  /// How many entries of the block that starts at `block` a row sees.
  size_t Visible(size_t row, size_t block) const { return std::min(kBlockEntries, Excess(EntryEnd(row), block)); }
  size_t MostVisible(size_t block) const { return Visible(rows - 1, block); }
};

/// A panel's queries are packed twice: whole, and then with the channels of narrow pages.
constexpr size_t PackedFloats(const PageLayout& layout) { return 2 * layout.key_size; }

/// Logits are in base 2, which saves a product in every exponential.
void PackQueries(const Panel& panel, float* packed) {
  const AttendJob& job = panel.job;
  const float scale = job.scale * std::numbers::log2e_v<float>;
  for (size_t row = 0; row < panel.rows; ++row) {
    const float* query = job.queries.at((panel.first_row + row) / job.group, (panel.first_row + row) % job.group);
    for (size_t c = 0; c < job.head.layout.key_size; ++c) packed[c * kPanelRows + row] = query[c] * scale;
    float* narrow = packed + job.head.layout.key_size * kPanelRows + row;
    for (size_t i = 0; i < job.head.narrow_channels.size(); ++i)
      narrow[i * kPanelRows] = query[job.head.narrow_channels[i]] * scale;
  }
}

/// A block is read keys first, which skips through memory. So while it is read, the next one is fetched in address
/// order, half a page at each step.
const std::byte* UpcomingPart(const AttendJob& job, size_t block, size_t step) {
  const size_t slot = std::min(block + kBlockEntries + step / 2 * kPageEntries, job.entry_end - 1);
  return job.head.page(slot) + (step % 2 == 0 ? PageLayout::values_offset() : job.head.layout.keys_offset());
}

void ComputeLogits(const Panel& panel, const float* queries, size_t block, float* logits) {
  const AttendJob& job = panel.job;
  const PageMultiplier multiply = MultiplierFor<KeyPass>(job.head.layout.key_type, panel.rows);
  const size_t pages = DivideUp(panel.MostVisible(block), kPageEntries);
  for (size_t page = 0; page < pages; ++page) {
    const bool is_narrow = block / kPageEntries + page < job.head.narrow_pages;
    multiply({.left = queries + (is_narrow ? job.head.layout.key_size * kPanelRows : 0),
              .right = job.head.key(block + page * kPageEntries),
              .upcoming = UpcomingPart(job, block, page),
              .depth = is_narrow ? job.head.narrow_channels.size() : job.head.layout.key_size,
              .columns = kPageEntries,
              .result = logits + page * kPageEntries,
              .result_stride = kBlockEntries});
  }
}

void AddWeightedValues(const Panel& panel, const float* weights, size_t block, float* states) {
  const AttendJob& job = panel.job;
  const PageMultiplier multiply = MultiplierFor<ValuePass>(job.head.layout.value_type, panel.rows);
  const size_t entries = panel.MostVisible(block);
  const size_t pages = DivideUp(entries, kPageEntries);
  for (size_t page = 0; page < pages; ++page) {
    multiply({.left = weights + page * kPageEntries,
              .right = job.head.value(block + page * kPageEntries),
              .upcoming = UpcomingPart(job, block, pages + page),
              .depth = std::min(kPageEntries, entries - page * kPageEntries),
              .columns = job.head.layout.value_stride(),
              .result = states,
              .result_stride = StateStride(job.head.layout)});
  }
}

/// One step of the online softmax. Turns a row's logits into weights relative to its highest logit so far, and
/// returns the factor that brings earlier sums to the same base.
float WeighRow(const Panel& panel, size_t row, size_t block, float* logits, float& highest, float& total) {
  const Floats d;
  const size_t visible = panel.Visible(row, block);
  const size_t padded = RoundUp(panel.MostVisible(block), kPageEntries);
  if (visible == 0) {
    std::fill_n(logits, padded, 0.0F);
    return 1;
  }
  std::fill(logits + visible, logits + padded, kNoLogit);
  Vector even = hn::Set(d, highest);
  Vector odd = even;
  for (size_t j = 0; j < padded; j += 2 * kLanes) {
    even = hn::Max(even, hn::LoadU(d, logits + j));
    odd = hn::Max(odd, hn::LoadU(d, logits + j + kLanes));
  }
  const Vector base = hn::MaxOfLanes(d, hn::Max(even, odd));
  Vector sum = hn::Zero(d);
  for (size_t j = 0; j < padded; j += kLanes) {
    const Vector weight = Exp2NonPositive(hn::Sub(hn::LoadU(d, logits + j), base));
    hn::StoreU(weight, d, logits + j);
    sum = hn::Add(sum, weight);
  }
  const float factor = hn::GetLane(Exp2NonPositive(hn::Sub(hn::Set(d, highest), base)));
  highest = hn::GetLane(base);
  total = total * factor + hn::ReduceSum(d, sum);
  return factor;
}

/// Leaves the block's weights in `weights`. Without `with_values`, the states get only their highest logit and total.
void AttendBlock(const Panel& panel, const float* queries, size_t block, bool with_values, float* weights,
                 float* states) {
  const Floats d;
  const PageLayout& layout = panel.job.head.layout;
  const size_t values = layout.value_stride();
  ComputeLogits(panel, queries, block, weights);
  for (size_t row = 0; row < panel.rows; ++row) {
    float* state = states + row * StateStride(layout);
    const float factor = WeighRow(panel, row, block, weights + row * kBlockEntries, state[values], state[values + 1]);
    for (size_t c = 0; c < values; c += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(d, state + c), hn::Set(d, factor)), d, state + c);
    }
  }
  if (with_values) AddWeightedValues(panel, weights, block, states);
}

void ClearStates(const PageLayout& layout, size_t rows, float* states) {
  std::fill_n(states, rows * StateStride(layout), 0.0F);
  for (size_t row = 0; row < rows; ++row) states[row * StateStride(layout) + layout.value_stride()] = kNoLogit;
}

void AttendImpl(const AttendJob& job, float* scratch, float* states) {
  const PageLayout& layout = job.head.layout;
  float* weights = scratch;
  float* queries = scratch + kBlockFloats;
  ClearStates(layout, job.rows(), states);
  for (size_t row = 0; row < job.rows(); row += kPanelRows) {
    PackQueries(Panel(job, job.row_begin + row), queries + row * PackedFloats(layout));
  }
  for (size_t block = job.entry_begin; block < job.entry_end; block += kBlockEntries) {
    for (size_t row = 0; row < job.rows(); row += kPanelRows) {
      const Panel panel(job, job.row_begin + row);
      if (panel.MostVisible(block) == 0) continue;
      AttendBlock(panel, queries + row * PackedFloats(layout), block, true, weights,
                  states + row * StateStride(layout));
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

/// One panel's weights are held until its totals are known, so memory is linear in the entries.
void AttendWithMassImpl(const AttendJob& job, const float* token_factors, float* scratch, float* states, float* mass,
                        Tally tally) {
  const auto tally_columns = tally == Tally::kSum ? TallyColumns<Tally::kSum> : TallyColumns<Tally::kMaximum>;
  const PageLayout& layout = job.head.layout;
  const size_t stride = StateStride(layout);
  float* queries = scratch;
  float* own_states = queries + kWidestVector * PackedFloats(layout);
  // Each block's weights are followed by the highest logits that they are relative to.
  const auto weights_of = [&](size_t block) {
    return own_states + kPanelRows * stride + block / kBlockEntries * (kBlockFloats + kWidestVector);
  };
  for (size_t first = job.row_begin; first < job.row_end; first += kPanelRows) {
    const Panel panel(job, first);
    float* panel_states = states != nullptr ? states + (first - job.row_begin) * stride : own_states;
    const float* tails = panel_states + layout.value_stride();
    ClearStates(layout, panel.rows, panel_states);
    PackQueries(panel, queries);
    for (size_t block = 0; panel.MostVisible(block) > 0; block += kBlockEntries) {
      AttendBlock(panel, queries, block, states != nullptr, weights_of(block), panel_states);
      for (size_t row = 0; row < panel.rows; ++row) weights_of(block)[kBlockFloats + row] = tails[row * stride];
    }
    for (size_t block = 0; panel.MostVisible(block) > 0; block += kBlockEntries) {
      float* factors = weights_of(block) + kBlockFloats;
      for (size_t row = 0; row < panel.rows; ++row) {
        const float rebase = hn::GetLane(Exp2NonPositive(hn::Set(Floats(), factors[row] - tails[row * stride])));
        factors[row] = rebase / tails[row * stride + 1];
        if (token_factors != nullptr) factors[row] *= token_factors[(first + row) / job.group];
      }
      tally_columns(weights_of(block), factors, panel.rows, panel.MostVisible(block), mass + block);
    }
  }
}

void FinishAttentionImpl(const AttendJob& job, const float* states, size_t parts, Rows<float> output) {
  const PageLayout& layout = job.head.layout;
  const size_t values = layout.value_stride();
  const size_t part_stride = job.rows() * StateStride(layout);
  for (size_t row = job.row_begin; row < job.row_end; ++row, states += StateStride(layout)) {
    float highest = kNoLogit;
    for (size_t part = 0; part < parts; ++part) highest = std::max(highest, states[part * part_stride + values]);
    float* out = output.at(row / job.group, row % job.group);
    std::fill_n(out, layout.value_size, 0.0F);
    float total = 0;
    for (size_t part = 0; part < parts; ++part) {
      const float* state = states + part * part_stride;
      const float factor = std::exp2(state[values] - highest);
      total += factor * state[values + 1];
      for (size_t c = 0; c < layout.value_size; ++c) out[c] += factor * state[c];
    }
    const float inverse = 1 / total;
    for (size_t c = 0; c < layout.value_size; ++c) out[c] *= inverse;
  }
}

const char* KernelTargetImpl() { return HWY_ARCH_X86 && kLanes == 16 ? "AVX-512" : hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(AttendImpl);
HWY_EXPORT(AttendWithMassImpl);
HWY_EXPORT(FinishAttentionImpl);
HWY_EXPORT(KernelTargetImpl);

size_t AttendScratchFloats(const PageLayout& layout) {
  return kWidestVector * HWY_NAMESPACE::kBlockEntries + kMaxJobRows * HWY_NAMESPACE::PackedFloats(layout);
}

void Attend(const AttendJob& job, float* scratch, float* states) {
  HWY_DYNAMIC_DISPATCH(AttendImpl)(job, scratch, states);
}

void FinishAttention(const AttendJob& job, const float* states, size_t parts, Rows<float> output) {
  HWY_DYNAMIC_DISPATCH(FinishAttentionImpl)(job, states, parts, output);
}

size_t MassScratchFloats(const PageLayout& layout, size_t entries) {
  constexpr size_t kBlock = HWY_NAMESPACE::kBlockEntries;
  return kWidestVector *
         (HWY_NAMESPACE::PackedFloats(layout) + StateStride(layout) + DivideUp(entries, kBlock) * (kBlock + 1));
}

void AttendWithMass(const AttendJob& job, const float* token_factors, float* scratch, float* states, float* mass,
                    Tally tally) {
  HWY_DYNAMIC_DISPATCH(AttendWithMassImpl)(job, token_factors, scratch, states, mass, tally);
}

const char* KernelTarget() { return HWY_DYNAMIC_DISPATCH(KernelTargetImpl)(); }

}  // namespace kvsift
#endif

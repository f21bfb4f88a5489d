#pragma once
#include <gmock/gmock.h>

#include <numeric>

#include "kernels/attend.h"
#include "kernels/entries.h"
#include "kernels/targets.h"
#include "support/reference.h"

namespace kvsift {

inline constexpr CacheType kF16 = CacheType::kF16;
inline constexpr CacheType kF32 = CacheType::kF32;
inline constexpr CacheType kQ8 = CacheType::kQ8;
inline constexpr CacheType kQ4 = CacheType::kQ4;

/// Runs on one instruction set.
class OnTarget : public testing::TestWithParam<int64_t> {
  void SetUp() override { UseKernelTarget(GetParam()); }
  void TearDown() override { UseKernelTarget(0); }
};

/// Random entries, in pages whose unused bits are all NaN.
struct TestHead {
  TestHead(PageLayout layout, size_t size, std::mt19937& random)
      : memory(DivideUp(size, kPageEntries), std::vector(layout.bytes(), std::byte{0xFF})) {
    for (auto& page : memory) pages.push_back(page.data());
    paged = {layout, pages.data(), size};
    for (size_t slot = 0; slot < size; ++slot) {
      WriteKey(paged, slot, keys.emplace_back(RandomFloats(layout.key_size, random)).data());
      WriteValue(paged, slot, values.emplace_back(RandomFloats(layout.value_size, random)).data());
    }
  }

  /// Makes the reference use what the pages hold, rounding and all.
  void ReadBack() {
    for (size_t slot = 0; slot < paged.size; ++slot) {
      ReadKey(paged, slot, keys[slot].data());
      ReadValue(paged, slot, values[slot].data());
    }
  }

  /// The newest `tokens` entries attend.
  AttendJob Job(const std::vector<float>& queries, size_t tokens, size_t group, float scale) const {
    const size_t size = paged.layout.key_size;
    return {
        paged,     {queries.data(), group * size, size}, group, paged.size - tokens + 1, scale, 0, tokens * group, 0,
        paged.size};
  }

  std::vector<double> Weights(const AttendJob& job, size_t row) const {
    const float* query = job.queries.data + row * paged.layout.key_size;
    const AttentionRules& rules = job.rules;
    const size_t own = job.first_visible + row / job.group - 1;
    std::vector<double> logits(rules.sees_ahead ? paged.size : own + 1);
    for (size_t j = 0; j < logits.size(); ++j) {
      double& logit = logits[j] = job.scale * std::inner_product(keys[j].begin(), keys[j].end(), query, 0.0);
      if (rules.soft_cap > 0) logit = rules.soft_cap * std::tanh(logit / rules.soft_cap);
      if (rules.slopes != nullptr)
        logit -= double{rules.slopes[row % job.group]} * std::abs(paged.tag(own).position - paged.tag(j).position);
      if (rules.window > 0 && j + rules.window <= own) logit = -INFINITY;
      if (rules.is_chunked && j + paged.tag(own).position % rules.window < own) logit = -INFINITY;
    }
    return ReferenceSoftmax(logits, rules.sinks != nullptr ? rules.sinks[row % job.group] : -INFINITY);
  }

  std::vector<std::vector<std::byte>> memory;
  std::vector<std::byte*> pages;
  PagedHead paged{};
  Grid keys;
  Grid values;
};

/// On x86, the weights of quantised values are rounded to 32,767 steps of their page's largest. This is five standard
/// deviations of what a page's 32 such errors add to a channel, for values of about 1 whose scales differ by half.
inline double WeightRounding(const PageLayout& layout, std::span<const double> weights) {
  double squares = 0;
  for (size_t first = 0; IsQuantized(layout.value_type) && first < weights.size(); first += kPageEntries)
    squares += std::pow(std::ranges::max(weights.subspan(first, std::min(kPageEntries, weights.size() - first))), 2);
  // A block that is partly padding has a smaller scale still.
  const double filled = static_cast<double>((layout.value_size - 1) % kBlockChannels + 1) / kBlockChannels;
  return 5 * 1.5 * std::sqrt(squares * kPageEntries / 12 / filled) / 32767;
}

/// Beyond that.
inline double OutputError(const TestHead& head, const AttendJob& job, const std::vector<float>& states, size_t parts) {
  const PageLayout& layout = head.paged.layout;
  std::vector<float> output(job.rows() * layout.value_size, NAN);
  FinishAttention(job, states.data(), parts, {output.data(), job.group * layout.value_size, layout.value_size});
  double error = 0;
  for (size_t row = 0; row < job.rows(); ++row) {
    const std::vector<double> weights = head.Weights(job, row);
    const std::vector<double> expected = ReferenceOutput(weights, head.values);
    error = std::max(error,
                     LargestDifference(&output[row * layout.value_size], expected) - WeightRounding(layout, weights));
  }
  return error;
}

/// The states of each part of the entries in turn.
inline std::vector<float> AttendInParts(const AttendJob& job, size_t part_entries) {
  const PageLayout& layout = job.head.layout;
  const size_t parts = DivideUp(job.entry_end, part_entries);
  std::vector<float> scratch(AttendScratchFloats(layout), NAN);
  std::vector<float> states(parts * job.rows() * StateStride(layout), NAN);
  for (size_t part = 0; part < parts; ++part) {
    AttendJob piece = job;
    piece.entry_begin = part * part_entries;
    piece.entry_end = std::min(job.entry_end, piece.entry_begin + part_entries);
    Attend(piece, scratch.data(), &states[part * job.rows() * StateStride(layout)]);
  }
  return states;
}

inline double AttentionError(const TestHead& head, const AttendJob& job, size_t part_entries) {
  return OutputError(head, job, AttendInParts(job, part_entries), DivideUp(job.entry_end, part_entries));
}

}  // namespace kvsift

#include "cache/head_view.h"

#include <algorithm>
#include <vector>

#include "hwy/aligned_allocator.h"
#include "kernels/attend.h"
#include "kernels/entries.h"

namespace kvsift {

void HeadView::KeyNorms(std::span<float> norms) const { kvsift::KeyNorms(pages_, norms); }

void HeadView::ProjectKeys(std::span<const float> direction, std::span<float> products) const {
  kvsift::ProjectKeys(pages_, direction.data(), products);
}

void HeadView::ReadQuery(size_t source, size_t member, std::span<float> query) const {
  DecodeFloats(cache_->QueryRow(layer(), source, head() * shape().group + member), pages_.layout.key_type, query);
}

void HeadView::RecentAttention(const Voters& voters, std::span<float> weights) const {
  std::ranges::fill(weights, 0.0F);
  // The causal mask counts back from the newest slot, so a query can vote only while no newer entry has gone.
  const size_t most = std::min({voters.tokens, cache_->recorded_queries(), size()});
  size_t count = 0;
  while (count < most && source(size() - 1 - count) == tokens_seen() - 1 - count) ++count;
  if (count == 0) return;

  const size_t group = voters.member ? 1 : shape().group;
  const size_t token_floats = group * shape().key_size;
  const size_t first_visible = size() - count + 1;
  std::vector<float> queries(count * token_floats);
  std::vector<float> factors(count);
  for (size_t token = 0; token < count; ++token) {
    ReadQuery(tokens_seen() - count + token, voters.member.value_or(0),
              std::span(queries).subspan(token * token_floats, token_floats));
    factors[token] = static_cast<float>(first_visible + token - (voters.weight == QueryWeight::kEarlierKeys ? 1 : 0));
  }
  const AttendJob job{.head = pages_,
                      .queries = {queries.data(), token_floats, shape().key_size},
                      .group = group,
                      .first_visible = first_visible,
                      .scale = shape().scale,
                      .row_begin = 0,
                      .row_end = count * group,
                      .entry_begin = 0,
                      .entry_end = size()};
  hwy::AlignedVector<float> scratch(MassScratchFloats(pages_.layout, size()));
  AttendWithMass(job, voters.weight == QueryWeight::kOne ? nullptr : factors.data(), scratch.data(), nullptr,
                 weights.data());
  for (float& weight : weights) weight /= static_cast<float>(count * group);
}

}  // namespace kvsift

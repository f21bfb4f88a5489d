#include "cache/head_view.h"

#include <algorithm>
#include <vector>

#include "kernels/attend.h"
#include "kernels/entries.h"

namespace kvsift {

void HeadView::KeyNorms(std::span<float> norms) const { kvsift::KeyNorms(pages_, norms); }

void HeadView::RecentAttention(size_t tokens, std::optional<size_t> member, std::span<float> weights) const {
  std::ranges::fill(weights, 0.0F);
  // The causal mask counts back from the newest slot, so a query can vote only while no newer entry has gone.
  const size_t most = std::min({tokens, cache_->recorded_queries(), size()});
  size_t count = 0;
  while (count < most && source(size() - 1 - count) == tokens_seen() - 1 - count) ++count;
  if (count == 0) return;

  const size_t group = member ? 1 : shape().group;
  const size_t first_head = head() * shape().group + member.value_or(0);
  const size_t token_floats = group * shape().key_size;
  std::vector<float> queries(count * token_floats);
  for (size_t token = 0; token < count; ++token) {
    DecodeFloats(cache_->QueryRow(layer(), tokens_seen() - count + token, first_head), pages_.layout.key_type,
                 std::span(queries).subspan(token * token_floats, token_floats));
  }
  AddAttentionMass({.head = pages_,
                    .queries = {queries.data(), token_floats, shape().key_size},
                    .group = group,
                    .first_visible = size() - count + 1,
                    .scale = shape().scale,
                    .row_begin = 0,
                    .row_end = count * group,
                    .entry_begin = 0,
                    .entry_end = size()},
                   weights);
  for (float& weight : weights) weight /= static_cast<float>(count * group);
}

}  // namespace kvsift

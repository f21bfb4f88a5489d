#include "cache/evicting/head_view.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "kernels/gather.h"

namespace kvsift {

struct HeadView::Copy {
  LooseHead entries;
  std::vector<uint32_t> slots;  // In the cache's own head.
  TokenRange tokens;
  std::map<std::string, std::vector<float>> tables;
};

TokenRange HeadView::tokens() const { return copy_ ? copy_->tokens : TokenRange{0, cache_->tokens_seen()}; }

SlotRange HeadView::SlotsOf(TokenRange tokens) const {
  const auto first_from = [&](size_t token) {
    const auto slots = std::views::iota(uint32_t{0}, static_cast<uint32_t>(size()));
    return static_cast<size_t>(std::ranges::partition_point(slots, [&](size_t slot) { return source(slot) < token; }) -
                               slots.begin());
  };
  return {first_from(tokens.begin), first_from(std::max(tokens.begin, tokens.end))};
}

std::vector<float> HeadView::ValueNorms() const {
  std::vector<float> norms(size());
  store().Norms(EntryPart::kValue, entries_, norms);
  return norms;
}

void HeadView::ReadQuery(size_t source, size_t member, std::span<float> query) const {
  cache_->signals().queries.Read(layer(), source, (head() * shape().group + member) * shape().key_size, query);
}

size_t HeadView::RecentQueries(size_t most) const {
  most = std::min(
      {most, SaturatingSub(cache_->signals().queries.recorded(), cache_->tokens_seen() - tokens_seen()), size()});
  size_t count = 0;
  while (count < most && source(size() - 1 - count) == tokens_seen() - 1 - count) ++count;
  return count;
}

Matrix HeadView::Queries(SlotRange slots) const {
  Matrix queries(slots.size(), shape().group * shape().key_size);
  for (size_t row = 0; row < queries.rows(); ++row) ReadQuery(source(slots.begin + row), 0, queries[row]);
  return queries;
}

Matrix HeadView::NewestQueries(size_t most) const {
  Matrix queries(std::min(most, cache_->signals().queries.recorded()), shape().group * shape().key_size);
  for (size_t row = 0; row < queries.rows(); ++row)
    ReadQuery(cache_->tokens_seen() - queries.rows() + row, 0, queries[row]);
  return queries;
}

Matrix HeadView::Inputs(SlotRange slots) const {
  Matrix inputs(slots.size(), shape().input_size);
  for (size_t row = 0; row < inputs.rows(); ++row)
    cache_->signals().inputs.Read(layer(), source(slots.begin + row), 0, inputs[row]);
  return inputs;
}

std::vector<float> HeadView::QueryFactors(QueryWeight weight, size_t count) const {
  std::vector<float> factors(count, 1);
  if (weight == QueryWeight::kOverInputNorm) {
    const Matrix inputs = Inputs({size() - count, size()});
    for (size_t token = 0; token < count; ++token) factors[token] = 1 / std::max(Norm(inputs[token]), 1e-12F);
  } else if (weight != QueryWeight::kOne) {
    const size_t first = size() - count + (weight == QueryWeight::kVisibleKeys ? 1 : 0);
    std::iota(factors.begin(), factors.end(), static_cast<float>(first));
  }
  return factors;
}

void HeadView::RecentAttention(const Voters& voters, std::span<float> weights) const {
  std::ranges::fill(weights, 0.0F);
  // The causal mask counts back from the newest slot, so a query can vote only while no newer entry has gone.
  const size_t count = RecentQueries(voters.tokens);
  if (count == 0) return;

  const size_t group = voters.member ? 1 : shape().group;
  const Matrix queries = Queries({size() - count, size()});
  const AttendJob job{
      .head = entries_.pages,
      .queries = {&queries[0][voters.member.value_or(0) * shape().key_size], queries.stride(), shape().key_size},
      .group = group,
      .first_visible = size() - count + 1,
      .scale = shape().scale,
      .row_begin = 0,
      .row_end = count * group,
      .entry_begin = 0,
      .entry_end = size(),
      .rules = shape().RulesFrom(head() * shape().group + voters.member.value_or(0))};
  store().Weigh(entries_, job, QueryFactors(voters.weight, count), voters.takes_maximum ? Tally::kMaximum : Tally::kSum,
                weights);
  if (voters.takes_maximum) return;
  for (float& weight : weights) weight /= static_cast<float>(count * group);
}

std::vector<float> HeadView::Gathered(const std::string& key) const {
  if (copy_ && copy_->tables.contains(key)) return copy_->tables.at(key);
  const SignalTable& table = cache_->signals().tables.at(key);
  std::vector<float> values = table.heads[id_.index].Read();
  if (!table.follows_entries) return values;
  values.resize(cache_->Pages(id_).size, std::numeric_limits<float>::quiet_NaN());
  for (size_t slot = 0; slot < size(); ++slot) values[slot] = values[entries_.origin(slot)];
  values.resize(size());
  return values;
}

HeadView HeadView::Subset(std::vector<uint32_t> slots) const {
  LooseHead entries(entries_.pages.layout, slots.size(), entries_.pages.rope);
  GatherEntries(entries_.pages, slots, 0, entries.head());
  for (uint32_t& slot : slots) slot = entries_.origin(slot);
  HeadView subset = *this;
  subset.copy_ = std::make_shared<Copy>(Copy{std::move(entries), std::move(slots), tokens(), {}});
  subset.entries_ = {head(), subset.copy_->entries.head(), subset.copy_->slots};
  return subset;
}

HeadView HeadView::Segment(SlotRange slots) const {
  HeadView segment = Subset(SlotsIn(slots));
  if (slots.size() > 0) segment.copy_->tokens = {source(slots.begin), source(slots.end - 1) + 1};
  return segment;
}

void HeadView::OverrideTable(const std::string& key, std::vector<float> values) {
  copy_->tables[key] = std::move(values);
}

std::vector<HeadView> ViewsOf(const EvictingCache& cache, size_t layer) {
  std::vector<HeadView> views;
  for (const HeadId id : cache.head_ids({layer, layer + 1})) views.emplace_back(cache, id);
  return views;
}

}  // namespace kvsift

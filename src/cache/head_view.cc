#include "cache/head_view.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "hwy/aligned_allocator.h"
#include "kernels/entries.h"
#include "kernels/gather.h"
#include "kernels/key_pages.h"

namespace kvsift {

struct HeadView::Copy {
  hwy::AlignedVector<std::byte> storage;
  std::vector<std::byte*> pages;
  std::vector<uint32_t> slots;  // In the cache's own head.
  TokenRange tokens;
  std::map<std::string, std::vector<float>> logs;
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

const EntryNotes& HeadView::notes(size_t slot) const { return cache_->Notes(id_, copy_ ? copy_->slots[slot] : slot); }

Matrix HeadView::Keys(SlotRange slots) const {
  Matrix keys(slots.size(), shape().key_size);
  hwy::AlignedVector<float> page(UnpackedFloats(pages_.layout));
  for (size_t slot = slots.begin; slot < slots.end; ++slot) {
    if (slot == slots.begin || slot % kPageEntries == 0) UnpackKeys(pages_, RoundDown(slot, kPageEntries), page.data());
    const std::span<float> key = keys[slot - slots.begin];
    for (size_t c = 0; c < key.size(); ++c) key[c] = page[c * kPageEntries + slot % kPageEntries];
  }
  return keys;
}

Matrix HeadView::Values(SlotRange slots) const {
  Matrix values(slots.size(), shape().value_size);
  for (size_t row = 0; row < values.rows(); ++row) ReadValue(pages_, slots.begin + row, values[row].data());
  return values;
}

void HeadView::KeyNorms(std::span<float> norms) const { kvsift::KeyNorms(pages_, norms); }

std::vector<float> HeadView::ValueNorms() const {
  std::vector<float> norms(size());
  std::vector<float> value(shape().value_size);
  for (size_t slot = 0; slot < size(); ++slot) {
    ReadValue(pages_, slot, value.data());
    norms[slot] = Norm(value);
  }
  return norms;
}

void HeadView::ProjectKeys(std::span<const float> direction, std::span<float> products) const {
  kvsift::ProjectKeys(pages_, direction.data(), products);
}

void HeadView::ReadQuery(size_t source, size_t member, std::span<float> query) const {
  cache_->queries().Read(layer(), source, (head() * shape().group + member) * shape().key_size, query);
}

size_t HeadView::RecentQueries(size_t most) const {
  most = std::min({most, Excess(cache_->queries().recorded(), cache_->tokens_seen() - tokens_seen()), size()});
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
  Matrix queries(std::min(most, cache_->queries().recorded()), shape().group * shape().key_size);
  for (size_t row = 0; row < queries.rows(); ++row)
    ReadQuery(cache_->tokens_seen() - queries.rows() + row, 0, queries[row]);
  return queries;
}

Matrix HeadView::Inputs(SlotRange slots) const {
  Matrix inputs(slots.size(), shape().input_size);
  for (size_t row = 0; row < inputs.rows(); ++row)
    cache_->inputs().Read(layer(), source(slots.begin + row), 0, inputs[row]);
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
      .head = pages_,
      .queries = {&queries[0][voters.member.value_or(0) * shape().key_size], queries.stride(), shape().key_size},
      .group = group,
      .first_visible = size() - count + 1,
      .scale = shape().scale,
      .row_begin = 0,
      .row_end = count * group,
      .entry_begin = 0,
      .entry_end = size()};
  hwy::AlignedVector<float> scratch(MassScratchFloats(pages_.layout, size()));
  AttendWithMass(job, QueryFactors(voters.weight, count).data(), scratch.data(), nullptr, weights.data(),
                 voters.takes_maximum ? Tally::kMaximum : Tally::kSum);
  if (voters.takes_maximum) return;
  for (float& weight : weights) weight /= static_cast<float>(count * group);
}

std::vector<float> HeadView::Logged(const std::string& key) const {
  if (copy_ && copy_->logs.contains(key)) return copy_->logs.at(key);
  const Log& log = cache_->log(key);
  std::vector<float> values = log.heads[id_.index].Read();
  if (!log.follows_entries) return values;
  values.resize(cache_->Pages(id_).size, std::numeric_limits<float>::quiet_NaN());
  for (size_t slot = 0; copy_ && slot < size(); ++slot) values[slot] = values[copy_->slots[slot]];
  values.resize(size());
  return values;
}

HeadView HeadView::Subset(std::vector<uint32_t> slots) const {
  HeadView subset = *this;
  subset.copy_ = std::make_shared<Copy>();
  Copy& copy = *subset.copy_;
  const size_t page_bytes = pages_.layout.bytes();
  copy.storage.resize(DivideUp(slots.size(), kPageEntries) * page_bytes);
  for (size_t at = 0; at < copy.storage.size(); at += page_bytes) copy.pages.push_back(&copy.storage[at]);
  subset.pages_ = {pages_.layout, copy.pages.data(), slots.size(), pages_.rope};
  GatherEntries(pages_, slots, 0, subset.pages_);
  for (uint32_t& slot : slots) slot = copy_ ? copy_->slots[slot] : slot;
  copy.slots = std::move(slots);
  copy.tokens = tokens();
  return subset;
}

HeadView HeadView::Segment(SlotRange slots) const {
  std::vector<uint32_t> listed(slots.size());
  std::iota(listed.begin(), listed.end(), slots.begin);
  HeadView segment = Subset(std::move(listed));
  if (slots.size() > 0) segment.copy_->tokens = {source(slots.begin), source(slots.end - 1) + 1};
  return segment;
}

void HeadView::OverrideLog(const std::string& key, std::vector<float> values) { copy_->logs[key] = std::move(values); }

std::vector<HeadView> ViewsOf(const KvCache& cache, size_t layer) {
  std::vector<HeadView> views;
  for (const HeadId id : LayerOf(std::span(cache.head_ids()), cache, layer)) views.emplace_back(cache, id);
  return views;
}

}  // namespace kvsift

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
  LooseHead entries;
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
  if (device() != nullptr) return device()->Read(EntryPart::kKey, head(), Stored(slots));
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
  if (device() != nullptr) return device()->Read(EntryPart::kValue, head(), Stored(slots));
  Matrix values(slots.size(), shape().value_size);
  for (size_t row = 0; row < values.rows(); ++row) ReadValue(pages_, slots.begin + row, values[row].data());
  return values;
}

void HeadView::KeyNorms(std::span<float> norms) const {
  if (device() == nullptr) return kvsift::KeyNorms(pages_, norms);
  std::ranges::copy(device()->Norms(EntryPart::kKey, head(), Stored(all())), norms.begin());
}

std::vector<float> HeadView::ValueNorms() const {
  if (device() != nullptr) return device()->Norms(EntryPart::kValue, head(), Stored(all()));
  std::vector<float> norms(size());
  constexpr size_t kAtOnce = 2048;
  for (size_t first = 0; first < size(); first += kAtOnce) {
    const Matrix values = Values({first, std::min(size(), first + kAtOnce)});
    for (size_t row = 0; row < values.rows(); ++row) norms[first + row] = Norm(values[row]);
  }
  return norms;
}

void HeadView::ProjectKeys(std::span<const float> direction, std::span<float> products) const {
  if (device() == nullptr) return kvsift::ProjectKeys(pages_, direction.data(), products);
  std::ranges::copy(device()->ProjectKeys(head(), Stored(all()), direction), products.begin());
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
      .entry_end = size(),
      .rules = shape().RulesFrom(head() * shape().group + voters.member.value_or(0))};
  const std::vector<float> factors = QueryFactors(voters.weight, count);
  const Tally tally = voters.takes_maximum ? Tally::kMaximum : Tally::kSum;
  if (device() != nullptr) {
    device()->Weigh(head(), Stored(all()), job, factors, tally, weights);
  } else {
    hwy::AlignedVector<float> scratch(MassScratchFloats(job.head.layout, size()));
    AttendWithMass(job, factors.data(), scratch.data(), nullptr, weights.data(), tally);
  }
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

Slots HeadView::Stored(SlotRange slots) const {
  if (!copy_) return SlotsFrom(slots.begin, slots.end);
  const auto part = std::span(copy_->slots).subspan(slots.begin, slots.size());
  return {part.begin(), part.end()};
}

HeadView HeadView::Subset(std::vector<uint32_t> slots) const {
  LooseHead entries(pages_.layout, slots.size(), pages_.rope);
  GatherEntries(pages_, slots, 0, entries.head());
  for (uint32_t& slot : slots) slot = copy_ ? copy_->slots[slot] : slot;
  HeadView subset = *this;
  subset.copy_ = std::make_shared<Copy>(Copy{std::move(entries), std::move(slots), tokens(), {}});
  subset.pages_ = subset.copy_->entries.head();
  return subset;
}

HeadView HeadView::Segment(SlotRange slots) const {
  HeadView segment = Subset(SlotsFrom(slots.begin, slots.end));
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

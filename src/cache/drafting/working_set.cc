#include "cache/drafting/working_set.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>

#include "kernels/gather.h"

namespace kvsift {
namespace {

constexpr uint32_t kNoToken = UINT32_MAX;
constexpr float kBlank = -1;
/// Above any score. Among the protected, sinks come first and then the newest.
constexpr float kProtected = 2;
/// Of an entry that no pass has judged yet.
constexpr float kFresh = 0.01F;
/// What is spread to later entries halves in about 23 of them, or in 4 where a pass comes after each draft.
constexpr float kFade = 0.97F;
constexpr float kVerifiedFade = 0.85F;
/// There an entry must also score this many times as high as the one that it displaces, since copies take time.
constexpr float kVerifiedMargin = 2;

constexpr int kBelowQuarters = 21;

size_t BinOf(float score, size_t bins) {
  return std::min(bins - 1,
                  SaturatingSub(std::bit_cast<uint32_t>(1.0F), std::bit_cast<uint32_t>(score)) >> kBelowQuarters);
}

}  // namespace

float WorkingSet::Priority(size_t token, float score) const {
  if (token == kNoToken) return kBlank;
  if (token < rules_.sinks) return 2 * kProtected;
  return token + rules_.recent >= tokens_ ? kProtected + 1 / static_cast<float>(1 + SaturatingSub(tokens_, token))
                                          : score;
}

std::vector<size_t> WorkingSet::Shares(const EvictingCache& cache, size_t entries,
                                       std::span<const Histogram> histograms) const {
  const size_t pages = entries / kPageEntries;
  const size_t seen = cache.tokens_seen();
  std::vector<size_t> shares(heads_.size(), std::min(pages > 1 ? pages * kPageEntries : entries, seen));
  if (pages < 2 || entries >= seen || histograms[0] == Histogram()) return shares;
  // Every head has one page. Each further one bids with the score of its middle entry.
  std::vector<std::tuple<size_t, size_t, size_t>> bids;
  for (size_t head = 0; head < shares.size(); ++head) {
    size_t rank = kPageEntries * 3 / 2;
    for (size_t bin = 0, above = 0; bin < histograms[head].size(); ++bin) {
      for (above += histograms[head][bin]; rank < std::min({above, seen, 8 * entries}); rank += kPageEntries)
        bids.emplace_back(bin, rank, head);
    }
  }
  std::ranges::sort(bids);
  size_t room = (entries - kPageEntries) * cache.shape().page_row_bytes() / kPageEntries;
  std::ranges::fill(shares, kPageEntries);
  for (const auto& [bin, rank, head] : bids) {
    const size_t page_bytes = cache.shape().layout(cache.head_ids()[head].layer).bytes();
    if (page_bytes > room) break;
    room -= page_bytes;
    shares[head] = std::min(shares[head] + kPageEntries, seen);
  }
  return shares;
}

void WorkingSet::Trim(EvictingCache& cache, size_t layer, std::span<const size_t> shares) {
  const std::span<const HeadId> ids = cache.head_ids({layer, layer + 1});
  std::vector<HeadEdit> edits(ids.size());
  std::vector<std::vector<float>> kept_scores(ids.size());
  for (const HeadId id : ids) {
    const std::vector<float>& scores = heads_[id.index].scores;
    if (scores.size() <= shares[id.index]) continue;
    const PagedHead head = cache.Pages(id);
    Slots& kept = edits[id.head].kept.emplace(SlotsIn({0, head.size}));
    const auto share = kept.begin() + static_cast<ptrdiff_t>(shares[id.index]);
    std::ranges::nth_element(kept.begin(), share, kept.begin() + std::ssize(scores), std::greater(),
                             [&](uint32_t slot) { return Priority(head.tag(slot).source, scores[slot]); });
    std::sort(kept.begin(), share);
    kept_scores[id.head].resize(shares[id.index]);
    std::transform(kept.begin(), share, kept_scores[id.head].begin(), [&](uint32_t slot) { return scores[slot]; });
    kept.erase(share, kept.begin() + std::ssize(scores));
  }
  if (std::ranges::none_of(edits, [](const HeadEdit& edit) { return edit.kept.has_value(); })) return;
  cache.layer(layer).Edit(edits, InTurn);
  for (const HeadId id : ids) {
    if (edits[id.head].kept) heads_[id.index].scores = std::move(kept_scores[id.head]);
  }
}

void WorkingSet::TrimAll(EvictingCache& cache, std::span<const size_t> shares, const ParallelFor& parallel) {
  // A device copies a layer to change it, and has room to copy only one.
  const ParallelFor for_layers = cache.bytes() == cache.bytes(true) ? parallel : InTurn;
  for_layers(cache.shape().layers.size(), [&](size_t layer) { Trim(cache, layer, shares); });
}

void WorkingSet::Absorb(const EvictingCache& cache) {
  tokens_ = cache.tokens_seen();
  heads_.resize(cache.head_ids().size());
  for (const HeadId id : cache.head_ids()) heads_[id.index].scores.resize(cache.Pages(id).size, kFresh);
}

void WorkingSet::Shrink(EvictingCache& cache, size_t entries, const ParallelFor& parallel) {
  size_t bytes = 0;
  for (const HeadId id : cache.head_ids().first(heads_.size()))
    bytes += heads_[id.index].scores.size() * cache.shape().layout(id.layer).bytes();
  if (bytes <= entries * cache.shape().page_row_bytes()) return;
  std::vector<Histogram> histograms(heads_.size());
  for (const HeadId id : cache.head_ids()) {
    const PagedHead head = cache.Pages(id);
    for (size_t slot = 0; const float score : heads_[id.index].scores)
      ++histograms[id.index][BinOf(std::max(Priority(head.tag(slot++).source, score), 0.0F), Histogram().size())];
  }
  TrimAll(cache, Shares(cache, entries, histograms), parallel);
}

void WorkingSet::Blank(EvictingCache& cache, size_t layer, size_t entries, size_t room) {
  const std::span<const HeadId> ids = cache.head_ids({layer, layer + 1});
  for (const HeadId id : ids) {
    const std::vector<float> scores = std::exchange(heads_[id.index], {}).scores;
    Choice& earlier = heads_[id.index].earlier;
    const PagedHead head = cache.Pages(id);
    for (size_t slot = 0; slot < scores.size() && earlier.tokens.size() < entries; ++slot) {
      if (head.tag(slot).source >= tokens_) continue;
      earlier.tokens.push_back(static_cast<int32_t>(head.tag(slot).source));
      earlier.scores.push_back(scores[slot] * rules_.decay);
    }
  }
  cache.layer(layer).Blank(entries, room);
  for (const HeadId id : ids) {
    heads_[id.index].scores.assign(entries, kBlank);
    const PagedHead head = cache.Pages(id);
    for (size_t slot = 0; slot < entries; ++slot) head.tag(slot) = {kNoToken, 0};
  }
}

float WorkingSet::Fade() const { return rules_.is_verified ? kVerifiedFade : kFade; }

void WorkingSet::Take(const EvictingCache& cache, HeadId id, std::span<const int32_t> tokens,
                      std::span<const float> scores, int32_t origin) {
  const PagedHead head = cache.Pages(id);
  for (size_t slot = 0; slot < tokens.size(); ++slot)
    head.tag(slot) = {static_cast<uint32_t>(tokens[slot]), origin + tokens[slot]};
  heads_[id.index] = {.scores = {scores.begin(), scores.end()}, .is_chosen = true};
}

void WorkingSet::Grow(EvictingCache& cache, const RecallRules& rules, size_t entries, size_t recent,
                      std::optional<size_t> staged_room, const ParallelFor& parallel) {
  rules_ = rules;
  rules_.recent = std::max(rules.recent, recent);
  cache.Open();
  if (rules.is_verified && cache.shape().is_on_host())
    cache.remainders =
        std::make_shared<Remainders>(cache.remainders ? *cache.remainders : Remainders(cache.shape().layers));
  Absorb(cache);
  chosen_at_ = tokens_;
  std::vector<Histogram> histograms(heads_.size());
  // On a device, heads of one length take one call of attention.
  if (cache.shape().is_on_host()) std::ranges::transform(heads_, histograms.begin(), &Head::histogram);
  const std::vector<size_t> shares = Shares(cache, entries, histograms);
  for (size_t layer = 0; staged_room && layer < cache.shape().layers.size(); ++layer) {
    if (!cache.layer(layer).is_on_host()) Blank(cache, layer, shares[0], *staged_room);
  }
  // All shrink before any grows.
  TrimAll(cache, shares, parallel);
  for (Head& head : heads_) head.is_chosen = false;
  for (size_t layer = 0; layer < cache.shape().layers.size(); ++layer) {
    const std::span<const HeadId> ids = cache.head_ids({layer, layer + 1});
    std::vector<size_t> pages;
    for (const HeadId id : ids)
      pages.push_back(DivideUp(shares[id.index] - heads_[id.index].scores.size(), kPageEntries));
    cache.layer(layer).Prepend(pages);
    for (const HeadId id : ids) {
      std::vector<float>& scores = heads_[id.index].scores;
      scores.insert(scores.begin(), pages[id.head] * kPageEntries, kBlank);
      for (size_t slot = 0; slot < pages[id.head] * kPageEntries; ++slot) cache.Pages(id).tag(slot).source = kNoToken;
    }
    Trim(cache, layer, shares);
  }
}

void WorkingSet::OpenHead(const PagedHead& pages, Head& head) const {
  // Otherwise each early entry would be copied in, only to be displaced by a later one.
  uint32_t bin = 0;
  for (size_t above = 0; bin < head.histogram.size() && 2 * above < 3 * head.scores.size();)
    above += head.histogram[bin++];
  const float floor =
      bin < head.histogram.size() ? std::bit_cast<float>(std::bit_cast<uint32_t>(1.0F) - (bin << kBelowQuarters)) : 0;
  head = {.scores = std::move(head.scores), .floor = floor};
  for (uint32_t slot = 0; slot < head.scores.size(); ++slot) {
    head.scores[slot] *= rules_.decay;
    head.residents.emplace_back(pages.tag(slot).source, slot);
    head.weakest.emplace_back(Priority(pages.tag(slot).source, head.scores[slot]), slot);
  }
  std::ranges::sort(head.residents, std::greater());
  std::ranges::make_heap(head.weakest, std::greater());
}

std::optional<uint32_t> WorkingSet::Displace(const PagedHead& pages, Head& head, float priority) const {
  auto& heap = head.weakest;
  const float bid = rules_.is_verified && priority < kProtected ? priority / kVerifiedMargin : priority;
  while (!heap.empty() && heap.front().first < (priority < head.floor ? 0 : bid)) {
    std::ranges::pop_heap(heap, std::greater());
    const auto [noted, slot] = heap.back();
    const float present = Priority(pages.tag(slot).source, head.scores[slot]);
    heap.back().first = present > noted ? present : priority;
    std::ranges::push_heap(heap, std::greater());
    if (present <= noted) return slot;
  }
  return std::nullopt;
}

void WorkingSet::Offer(const EvictingCache& cache, HeadId id, const PagedHead& block, size_t first,
                       std::span<const float> weights) {
  const PagedHead pages = cache.Pages(id);
  Head& head = heads_[id.index];
  if (first == 0) OpenHead(pages, head);
  auto& residents = head.residents;
  std::vector<EntryCopy> winners;
  const float fade = Fade();
  for (uint32_t entry = 0; entry < weights.size(); ++entry) {
    const auto token = static_cast<uint32_t>(first + entry);
    // Not NaN, which has no rank; the pass is refused by its logits then.
    const float weight = weights[entry] > 0 ? std::min(weights[entry], 1.0F) : 0;
    float score = std::max(weight, head.carried);
    // Nothing is copied from a sink.
    if (token >= rules_.sinks) head.carried = std::max(head.carried * fade, weight * rules_.spread);
    while (!residents.empty() && residents.back().first < token) residents.pop_back();
    const bool was_resident = !residents.empty() && residents.back().first == token;
    if (was_resident && pages.tag(residents.back().second).source == token) {
      score = head.scores[residents.back().second] = std::max(score, head.scores[residents.back().second]);
    } else if (const std::optional<uint32_t> slot = Displace(pages, head, Priority(token, score))) {
      head.scores[*slot] = score;
      pages.tag(*slot) = {token, block.tag(entry).position};
      winners.push_back({entry, *slot});
    }
    ++head.histogram[BinOf(Priority(token, score), head.histogram.size())];
  }
  std::erase_if(winners, [&](EntryCopy copy) { return pages.tag(copy.to).source != first + copy.from; });
  cache.layer(id.layer).CopyIn(id.head, block, winners);
}

void WorkingSet::OfferTail(const EvictingCache& cache, HeadId id, const PagedHead& tail, size_t first, size_t tokens) {
  Offer(cache, id, tail, first, std::vector(tail.size - tokens, 0.0F));
  heads_[id.index] = {std::move(heads_[id.index].scores), heads_[id.index].histogram, true};
}

}  // namespace kvsift

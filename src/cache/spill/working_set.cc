#include "cache/spill/working_set.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>

#include "kernels/gather.h"

namespace kvsift {
namespace {

constexpr uint32_t kNoToken = UINT32_MAX;
constexpr float kBlank = -1;
constexpr float kProtected = 2;
/// Of an entry that no pass has judged from the disk yet.
constexpr float kFresh = 0.01F;
/// What is spread to later entries halves in about 23 of them.
constexpr float kFade = 0.97F;

size_t BinOf(float score, size_t bins) {
  constexpr int kBelowQuarters = 21;
  return std::min(bins - 1, Excess(std::bit_cast<uint32_t>(1.0F), std::bit_cast<uint32_t>(score)) >> kBelowQuarters);
}

}  // namespace

float WorkingSet::Priority(size_t token, float score) const {
  if (token == kNoToken) return kBlank;
  return token < rules_.sinks || token + rules_.recent >= tokens_ ? kProtected : score;
}

std::vector<WorkingSet::Histogram> WorkingSet::HistogramsOfChosen(const TokenCache& cache) const {
  std::vector<Histogram> histograms(scores_.size());
  for (const HeadId id : cache.head_ids()) {
    const PagedHead head = cache.Pages(id);
    Histogram& histogram = histograms[id.index];
    for (size_t slot = 0; const float score : scores_[id.index])
      ++histogram[BinOf(std::max(Priority(head.tag(slot++).source, score), 0.0F), histogram.size())];
  }
  return histograms;
}

std::vector<size_t> WorkingSet::Shares(const TokenCache& cache, size_t entries, std::span<const Histogram> histograms) {
  const size_t spilled = cache.spill()->size();
  const size_t pages = entries / kPageEntries;
  std::vector<size_t> shares(cache.head_ids().size(), std::min(pages > 1 ? pages * kPageEntries : entries, spilled));
  if (pages < 2 || entries >= spilled || histograms.empty()) return shares;

  // Every head has one page. Each further one bids with the score of its middle entry.
  std::vector<std::tuple<size_t, size_t, size_t>> bids;
  for (size_t head = 0; head < shares.size(); ++head) {
    size_t rank = kPageEntries * 3 / 2;
    for (size_t bin = 0, above = 0; bin < histograms[head].size(); ++bin) {
      for (above += histograms[head][bin]; rank < std::min({above, spilled, 8 * entries}); rank += kPageEntries)
        bids.emplace_back(bin, rank, head);
    }
  }
  std::ranges::sort(bids);
  const std::vector<size_t> page_bytes = cache.shape().HeadPageBytes();
  size_t room = (entries - kPageEntries) * std::reduce(page_bytes.begin(), page_bytes.end()) / kPageEntries;
  std::ranges::fill(shares, kPageEntries);
  for (const auto& [bin, rank, head] : bids) {
    if (page_bytes[head] > room) break;
    room -= page_bytes[head];
    shares[head] = std::min(shares[head] + kPageEntries, spilled);
  }
  return shares;
}

void WorkingSet::Trim(TokenCache& cache, size_t layer, std::span<const size_t> shares) {
  const std::span<const HeadId> ids = cache.head_ids({layer, layer + 1});
  std::vector<HeadEdit> edits(ids.size());
  std::vector<std::vector<float>> kept_scores(ids.size());
  for (const HeadId id : ids) {
    const std::vector<float>& scores = scores_[id.index];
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
    if (edits[id.head].kept) scores_[id.index] = std::move(kept_scores[id.head]);
  }
}

void WorkingSet::Resize(TokenCache& cache, const RecallRules& rules, size_t entries, bool grows,
                        const ParallelFor& parallel) {
  rules_ = rules;
  tokens_ = cache.tokens_seen();
  scores_.resize(cache.head_ids().size());
  for (const HeadId id : cache.head_ids()) scores_[id.index].resize(cache.Pages(id).size - cache.unspilled(), kFresh);
  if (!grows) {
    size_t bytes = 0;
    for (const HeadId id : cache.head_ids()) bytes += scores_[id.index].size() * cache.shape().layout(id.layer).bytes();
    if (bytes <= entries * cache.shape().page_row_bytes()) return;
  }
  const std::vector<size_t> shares = Shares(cache, entries, grows ? histograms_ : HistogramsOfChosen(cache));
  // All shrink before any grows. A device copies a layer to change it, and has room to copy only one.
  const ParallelFor for_layers = cache.bytes() == cache.host_bytes() ? parallel : InTurn;
  for_layers(cache.shape().layers.size(), [&](size_t layer) { Trim(cache, layer, shares); });
  if (!grows) return;
  is_chosen_ = false;
  for (size_t layer = 0; layer < cache.shape().layers.size(); ++layer) {
    const std::span<const HeadId> ids = cache.head_ids({layer, layer + 1});
    std::vector<size_t> pages;
    for (const HeadId id : ids) pages.push_back(DivideUp(shares[id.index] - scores_[id.index].size(), kPageEntries));
    cache.layer(layer).Prepend(pages);
    for (const HeadId id : ids) {
      scores_[id.index].insert(scores_[id.index].begin(), pages[id.head] * kPageEntries, kBlank);
      for (size_t slot = 0; slot < pages[id.head] * kPageEntries; ++slot) cache.Pages(id).tag(slot).source = kNoToken;
    }
    Trim(cache, layer, shares);
  }
}

void WorkingSet::Clear(TokenCache& cache, const ParallelFor& parallel) {
  is_chosen_ = false;
  Resize(cache, rules_, 0, false, parallel);
}

void WorkingSet::OpenHead(const PagedHead& head, std::span<float> scores) {
  refill_.residents.clear();
  refill_.weakest.clear();
  refill_.carried = 0;
  for (uint32_t slot = 0; slot < scores.size(); ++slot) {
    scores[slot] *= rules_.decay;
    refill_.residents.emplace_back(head.tag(slot).source, slot);
    refill_.weakest.emplace_back(Priority(head.tag(slot).source, scores[slot]), slot);
  }
  std::ranges::sort(refill_.residents, std::greater());
  std::ranges::make_heap(refill_.weakest, std::greater());
}

std::optional<uint32_t> WorkingSet::Displace(const PagedHead& head, std::span<const float> scores, float priority) {
  auto& heap = refill_.weakest;
  while (!heap.empty() && heap.front().first < priority) {
    std::ranges::pop_heap(heap, std::greater());
    const auto [noted, slot] = heap.back();
    const float present = Priority(head.tag(slot).source, scores[slot]);
    heap.back().first = present > noted ? present : priority;
    std::ranges::push_heap(heap, std::greater());
    if (present <= noted) return slot;
  }
  return std::nullopt;
}

void WorkingSet::Offer(const TokenCache& cache, HeadId id, const PagedHead& block, size_t first,
                       std::span<const float> weights) {
  const PagedHead head = cache.Pages(id);
  std::vector<float>& scores = scores_[id.index];
  if (first == 0) {
    tokens_ = cache.tokens_seen();
    histograms_.resize(scores_.size());
    histograms_[id.index] = {};
    OpenHead(head, scores);
  }
  Histogram& histogram = histograms_[id.index];
  auto& residents = refill_.residents;
  std::vector<EntryCopy> winners;
  for (uint32_t entry = 0; entry < weights.size(); ++entry) {
    const auto token = static_cast<uint32_t>(first + entry);
    // Not NaN, which has no rank; the pass is refused by its logits then.
    const float weight = weights[entry] > 0 ? std::min(weights[entry], 1.0F) : 0;
    float score = std::max(weight, refill_.carried);
    // Nothing is copied from a sink.
    if (token >= rules_.sinks) refill_.carried = std::max(refill_.carried * kFade, weight * rules_.spread);
    while (!residents.empty() && residents.back().first < token) residents.pop_back();
    const bool was_resident = !residents.empty() && residents.back().first == token;
    if (was_resident && head.tag(residents.back().second).source == token) {
      score = scores[residents.back().second] = std::max(score, scores[residents.back().second]);
    } else if (const std::optional<uint32_t> slot = Displace(head, scores, Priority(token, score))) {
      scores[*slot] = score;
      head.tag(*slot) = {token, block.tag(entry).position};
      winners.push_back({entry, *slot});
    }
    ++histogram[BinOf(Priority(token, score), histogram.size())];
  }
  std::erase_if(winners, [&](EntryCopy copy) { return head.tag(copy.to).source != first + copy.from; });
  cache.layer(id.layer).CopyIn(id.head, block, winners);
  is_chosen_ = id.index + 1 == scores_.size() && first + weights.size() == cache.spill()->size();
}

}  // namespace kvsift

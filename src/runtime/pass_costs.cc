#include "runtime/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvsift {
namespace {

// A guess at one core.
constexpr double kBytesPerSecond = 14e9;
constexpr double kProductsPerSecond = 35e9;
constexpr double kCheckedBytesPerSecond = 5e9;
constexpr double kOffersPerSecond = 15e6;
constexpr double kLayerSeconds = 30e-6;
// A guess at a modest GPU, and at its bus.
constexpr double kGpuBytesPerSecond = 300e9;
constexpr double kGpuProductsPerSecond = 8e12;
constexpr double kGpuOffersPerSecond = 300e6;
constexpr double kBusBytesPerSecond = 12e9;

/// The disk works while a pass computes, but only until its buffers are full. So their times add up as a norm of this
/// order, with which a pass's waits give the disk's true speed.
constexpr double kOverlap = 3;
constexpr double kGuessEvidence = 0.05;
constexpr double kMostEvidence = 6;
/// A pass that is further out was probably held up by something else.
constexpr double kMostError = 3;
/// A pass cannot show a disk that is more than this many times as fast as itself.
constexpr double kMostHidden = 4;

size_t EntriesOf(const TokenCache& cache, bool attends_to_full) {
  return attends_to_full ? cache.full().size() : cache.heads().mean_entries();
}

bool ShareEntries(const BatchItem& a, const BatchItem& b) {
  if (a.attends_to_full != b.attends_to_full) return false;
  const auto start = [](const BatchItem& item) -> const void* {
    const std::vector<Extent>& extents = item.cache->full().extents();
    if (item.attends_to_full) return extents.empty() ? nullptr : extents[0].segment.get();
    const PagedHead head = item.cache->layer(0).Pages(0);
    return head.size == 0 ? nullptr : head.page(0);
  };
  return start(a) != nullptr && start(a) == start(b);
}

}  // namespace

PassLoad PassLoad::Of(const TokenCache& cache, bool attends_to_full, size_t tokens) {
  const CacheShape& shape = attends_to_full ? cache.shape() : cache.heads().shape();
  const double bytes = static_cast<double>(shape.page_row_bytes()) / kPageEntries;
  const auto entries = static_cast<double>(EntriesOf(cache, attends_to_full));
  const auto more = static_cast<double>(tokens - 1);
  return {.generated = more,
          .products = more * entries,
          .entry_bytes = entries * bytes,
          .streamed_bytes = attends_to_full ? static_cast<double>(cache.full().streamed()) * bytes : 0,
          .staged_bytes = attends_to_full && cache.full().is_on_host() && !shape.is_on_host() ? entries * bytes : 0};
}

PassLoad PassLoad::Of(std::span<const BatchItem> items, TokenRole role) {
  PassLoad load{.is_draft = role == TokenRole::kDraft};
  double& tokens = role == TokenRole::kPrompt ? load.prompt : load.generated;
  tokens = -1;
  for (const BatchItem* before = nullptr; const BatchItem& item : items) {
    const PassLoad own = Of(*item.cache, item.attends_to_full, item.tokens);
    const auto entries = static_cast<double>(EntriesOf(*item.cache, item.attends_to_full));
    tokens += static_cast<double>(item.tokens);
    load.products += own.products;
    load.offered += item.working_set != nullptr ? entries : 0;
    if (before != nullptr && ShareEntries(*before, item)) {
      load.products += entries;
    } else {
      load.entry_bytes += own.entry_bytes;
      load.streamed_bytes += own.streamed_bytes;
      load.staged_bytes += own.staged_bytes;
    }
    before = &item;
  }
  return load;
}

PassCosts::PassCosts(const ModelInfo& info, std::span<const LayerShape> layers) {
  const auto cores = static_cast<double>(info.threads);
  const double byte = 1 / (kBytesPerSecond * std::sqrt(cores));
  const double product = 1 / (kProductsPerSecond * cores);
  double entry_products = 0;
  double heads = 0;
  for (const LayerShape& layer : layers) {
    entry_products += static_cast<double>(layer.query_heads() * (layer.key_size + layer.value_size));
    heads += static_cast<double>(layer.kv_heads);
  }
  // The shares of the weights, and of the attention, that are on GPUs.
  const double weights =
      std::min(static_cast<double>(info.gpu_weight_bytes) / static_cast<double>(info.weight_bytes), 1.0);
  const double attention = static_cast<double>(std::ranges::count_if(layers, &LayerShape::device)) /
                           std::max(static_cast<double>(layers.size()), 1.0);
  const double token = static_cast<double>(info.parameters) * std::lerp(product, 1 / kGpuProductsPerSecond, weights);
  rates_ = {static_cast<double>(info.weight_bytes) * std::lerp(byte, 1 / kGpuBytesPerSecond, weights) +
                static_cast<double>(layers.size()) * kLayerSeconds,
            token,
            token,
            entry_products * std::lerp(product, 1 / kGpuProductsPerSecond, attention),
            std::lerp(byte, 1 / kGpuBytesPerSecond, attention),
            1 / (kCheckedBytesPerSecond * cores),
            heads * std::lerp(1 / (kOffersPerSecond * cores), 1 / kGpuOffersPerSecond, attention),
            attention / kBusBytesPerSecond};
}

PassCosts::Terms PassCosts::TermsOf(const PassLoad& load) const {
  Terms terms = {1,
                 load.generated,
                 load.prompt,
                 load.products,
                 load.entry_bytes,
                 load.streamed_bytes,
                 load.offered,
                 load.staged_bytes};
  std::ranges::transform(terms, rates_, terms.begin(), std::multiplies());
  return terms;
}

double PassCosts::Seconds(const PassLoad& load) const {
  const Terms terms = TermsOf(load);
  const double arithmetic = std::reduce(terms.begin(), terms.end());
  if (load.streamed_bytes == 0) return arithmetic;
  return std::pow(std::pow(arithmetic, kOverlap) + std::pow(load.streamed_bytes * disk_, kOverlap), 1 / kOverlap);
}

// Each rate takes the error by its share of the pass, against the evidence that it has already.
void PassCosts::Note(const PassLoad& load, double seconds, double waited) {
  if (load.streamed_bytes + load.staged_bytes > 0) {
    totals_.passes += 1;
    totals_.tokens += 1 + load.generated;
    totals_.waited_seconds += waited;
  }
  totals_.draft_seconds += load.is_draft ? seconds : 0;
  if (is_fixed_) return;
  const Terms terms = TermsOf(load);
  const double expected = std::reduce(terms.begin(), terms.end());
  const double arithmetic = std::max(seconds - waited, 0.0);
  const double error = std::clamp(arithmetic / expected, 1 / kMostError, kMostError);
  for (size_t index = 0; index < terms.size(); ++index) {
    const double share = terms[index] / expected;
    evidence_[index] = std::min(evidence_[index] + share, kMostEvidence);
    rates_[index] *= std::pow(error, share / (evidence_[index] + kGuessEvidence));
  }
  if (load.streamed_bytes == 0) return;
  const double disk = std::pow(std::pow(seconds, kOverlap) - std::pow(arithmetic, kOverlap), 1 / kOverlap);
  // A pass that hardly waited shows only that the disk is no slower than that.
  const double weight = std::min(1.0, 10 * waited / seconds + (disk_ * load.streamed_bytes > seconds ? 1 : 0));
  // A short read's time is mostly latency, so it counts for no more than its bytes.
  const double bytes = weight * load.streamed_bytes;
  disk_evidence_ = std::min(disk_evidence_ + bytes, std::max(disk_evidence_, kMostEvidence * load.streamed_bytes));
  disk_ *= std::pow(std::max(disk, seconds / kMostHidden) / load.streamed_bytes / disk_, bytes / disk_evidence_);
}

}  // namespace kvsift

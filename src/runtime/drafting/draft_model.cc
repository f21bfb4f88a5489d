#include "runtime/drafting/draft_model.h"

#include <utility>

#include "base/strings.h"
#include "cache/device/device.h"
#include "kvsift/error.h"
#include "runtime/weights.h"
#include "speculative.h"

namespace kvsift {
namespace {

/// A draft gains little from older tokens, and a longer cache would undo the limit on memory.
constexpr size_t kMostTokens = 2048;
constexpr size_t kFirstTokens = 16;
constexpr size_t kMostIdle = 2;

ModelOptions OptionsForDrafts(const ModelOptions& options, const ModelInfo& target) {
  RequireGguf(options.draft_model, "draft model");
  ModelOptions own{.threads = target.threads,
                   .micro_batch = std::min<size_t>(options.micro_batch, 128),
                   .gpu_layers = target.gpus.empty() ? 0 : options.draft_gpu_layers};
  std::ranges::copy_if(options.llama_flags, std::back_inserter(own.llama_flags),
                       [](const auto& flag) { return flag.first == "--device" || flag.first == "-dev"; });
  return own;
}

size_t CommonTokens(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

DraftModel::DraftModel(const ModelOptions& options, const llama_model& target, const ModelInfo& target_info)
    : engine_(options.draft_model, OptionsForDrafts(options, target_info)),
      capacity_(std::min(kMostTokens, SaturatingSub(engine_.info().context, kMostTreeTokens))) {
  const bool has_text = engine_.vocabulary().has_tokenizer();
  if (has_text ? !common_speculative_are_compatible(&target, &engine_.weights())
               : engine_.info().vocabulary != target_info.vocabulary)
    throw InputError(Cat("the draft model ", Quote(options.draft_model), " has other tokens than the model."));
  if (capacity_ < 4 * kFirstTokens)
    throw InputError(Cat("the draft model ", Quote(options.draft_model), " has too short a context."));
  if (target_info.gpus.empty()) return;
  PassCosts costs = engine_.costs();
  costs.Fix();
  engine_.SetCosts(costs);
}

size_t DraftModel::GpuBytes() const {
  return engine_.info().gpu_layers > 0 ? (1 + kMostIdle) * engine_.facts().FullBytes(Device::RowsAtMost(capacity_)) : 0;
}

DraftModel::Window DraftModel::Empty(size_t from) const {
  const CacheShape shape{.layers = engine_.facts().layers, .bounded = engine_.facts().bounded};
  return {TokenCache(shape.is_on_host() ? shape.Quantized() : shape, std::make_shared<Ledger>()), from};
}

std::vector<Token> DraftModel::Shown(std::span<const Token> text, size_t from) const {
  std::vector<Token> shown;
  for (const auto part :
       {text.first(std::min({from, kFirstTokens, text.size()})), text.subspan(std::min(from, text.size()))}) {
    std::ranges::copy_if(part, std::back_inserter(shown), [&](Token token) {
      return !ImageParts::IsPatch(token) && std::cmp_less(token, engine_.info().vocabulary);
    });
  }
  return shown;
}

std::vector<Token> DraftModel::Align(Window& window, std::span<const Token> text) const {
  const size_t span = SaturatingSub(text.size(), window.from);
  if (span + kFirstTokens > capacity_ || (window.from > 0 && span < capacity_ / 4))
    window = Empty(SaturatingSub(text.size(), capacity_ / 2));
  std::vector<Token> shown = Shown(text, window.from);
  if (shown.empty()) shown.push_back(0);
  const size_t common = std::min(CommonTokens(shown, window.cache.tokens()), shown.size() - 1);
  if (common < window.cache.RewindLimit()) {
    window = Empty(window.from);
  } else {
    window.cache.Rewind(common);
  }
  shown.erase(shown.begin(), shown.begin() + std::ssize(window.cache.tokens()));
  return shown;
}

DraftModel::Window DraftModel::Resume(const TokenCache& target) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(idle_, [](const auto& idle) { return idle.first.expired(); });
  auto best = idle_.end();
  size_t most = 0;
  for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
    if (idle->first.lock() != target.shared_shape()) continue;
    const size_t common = CommonTokens(Shown(target.tokens(), idle->second.from), idle->second.cache.tokens());
    if (common > std::max(most, kFirstTokens)) std::tie(best, most) = std::pair(idle, common);
  }
  if (best == idle_.end()) return Empty(0);
  Window window = best->second;
  // Otherwise it may be another conversation's, with the same start.
  if (2 * most > window.cache.tokens_seen()) idle_.erase(best);
  return window;
}

void DraftModel::Keep(const TokenCache& target, Window window) {
  const std::scoped_lock lock(mutex_);
  if (idle_.size() == kMostIdle) idle_.pop_front();
  idle_.emplace_back(target.shared_shape(), std::move(window));
}

}  // namespace kvsift

#include "session/policy.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/cut.h"
#include "methods/registry.h"
#include "session/sizing.h"

namespace kvsift {
namespace {

constexpr size_t kMaxDecodeInterval = 64;
constexpr size_t kMaxQuestionTokens = 4096;

/// Longer passes are faster, and shorter ones need smaller windows.
constexpr size_t kRecordStep = 256;
constexpr size_t kShortRecordStep = 64;

int SizesGiven(const Compression& compression) {
  return int{compression.ratio.has_value()} + int{compression.budget.has_value()} +
         int{compression.kv_memory.has_value()};
}

Expression MethodExpression(const Compression& compression) {
  if (!compression.method.empty()) return ParseExpression(compression.method);
  return ParseExpression(SizesGiven(compression) > 0 ? kDefaultMethod : "none");
}

CacheShape ShapeFor(const Policy& policy, const ModelFacts& model) {
  const Method& method = policy.method;
  const bool moves_keys = method.renumbers || policy.is_endless;
  CacheShape shape{.layers = model.layers,
                   .key_type = policy.asked.key_type,
                   .value_type = policy.asked.value_type,
                   .query_window = method.query_window,
                   .has_notes = method.needs_mass || method.StoresScores(),
                   .ropes = moves_keys ? model.ropes : std::vector<Rope>(),
                   .has_moves = moves_keys && IsQuantized(policy.asked.key_type),
                   .has_residuals = method.At(Moment::kDecoding).adds_to_values && IsQuantized(policy.asked.value_type),
                   .bounded = model.bounded};
  for (const auto& recorder : method.recorders) {
    const size_t window = recorder->lag + policy.record_step;
    if (recorder->reads_queries) shape.query_window = std::max(shape.query_window, window);
    if (recorder->reads_inputs) shape.input_window = std::max(shape.input_window, window);
  }
  return shape;
}

void RequireLayersExist(const Compression& compression, const Policy& policy) {
  // The default skips two layers even of a model with one.
  const size_t layers = std::max<size_t>(policy.shape.layers.size(), 2);
  for (const size_t layer : policy.method.skip_layers) {
    if (layer < layers) continue;
    throw InputError(Cat(Quote(compression.method), " skips layer ", layer, ", but the model's layers are 0 to ",
                         policy.shape.layers.size() - 1, "."));
  }
}

}  // namespace

const char* CacheTypeName(CacheType type) {
  return std::array{"f16", "f32", "q8_0", "q4_0"}.at(static_cast<size_t>(type));
}

void Compression::Validate() const {
  if (SizesGiven(*this) > 1) throw InputError("give only one of --ratio, --budget and --kv-memory.");
  const bool ratio_is_valid = !ratio || (*ratio >= 0 && *ratio < 1);
  if (!ratio_is_valid) {
    throw InputError(Cat("--ratio is the fraction removed, at least 0 and below 1, got ", *ratio, "."));
  }
  if (budget && (*budget < 1 || *budget > kMaxCount)) {
    throw InputError(Cat("--budget must be from 1 to ", kMaxCount, " entries, got ", *budget, "."));
  }
  if (chunk > kMaxCount) throw InputError(Cat("--chunk must be at most ", kMaxCount, " tokens."));
  const Method built = BuildMethod(MethodExpression(*this), compat);
  if ((built.schedule.own_ratio || !built.schedule.takes_size) && SizesGiven(*this) > 0) {
    throw InputError(Cat("the parameters of ", Quote(method),
                         " set a size already: give no --ratio, --budget or --kv-memory with it."));
  }
  if (built.NarrowsKeys() && (budget || kv_memory)) {
    throw InputError(
        "think narrows the keys once, after the whole prompt, so it cannot hold a --budget or --kv-memory.");
  }
}

bool Policy::ExtendsContext() const {
  const bool cuts_every_head = budget || (ratio && !method.gate && method.skip_layers.empty());
  return is_endless || (method.renumbers && cuts_every_head && chunk > 0);
}

std::optional<size_t> Policy::KeepByRatio(size_t tokens) const {
  if (!ratio || (protects && tokens < asked.min_tokens)) return std::nullopt;
  return KeptCount(tokens, *ratio, method.rounding);
}

std::optional<size_t> Policy::KeepAfterReading(size_t tokens) const {
  if (budget) return budget;
  if (!method.HasOwnRule()) return KeepByRatio(tokens);
  if (WaitsForDecode() || (!method.gate && protects && tokens < asked.min_tokens)) return std::nullopt;
  return ratio ? KeepByRatio(tokens) : kKeepAll;
}

size_t Policy::IntervalFor(size_t entries) const {
  // A cut moves most of a head, and one that scores with a window of queries costs several times more.
  const bool is_slow =
      method.query_window > 1 || method.is_costly || !method.recorders.empty() || !method.replays.empty();
  const bool is_threshold = method.schedule.has_own_rule && !budget;
  if (is_threshold && !protects) return 1;
  size_t steps = std::clamp<size_t>(entries / (is_slow || is_threshold ? 16 : 128), 1, kMaxDecodeInterval);
  // Each round then replays the one before, so every step does the same work.
  if (SpreadsReplays()) steps = std::max<size_t>(LeastReplay(entries), 1);
  return chunk > 0 ? std::min(steps, chunk) : steps;
}

size_t Policy::StandInTokens(size_t tokens, size_t pinned) const {
  const size_t room = std::min(Excess(tokens, pinned), budget.value_or(tokens));
  return std::min({method.schedule.question_tokens, std::max<size_t>(room / 2, 1), tokens});
}

Policy Policy::ForQuestion(size_t tokens) const {
  if (tokens == 0) throw InputError(Cat(name, " compresses for a question, and there is none."));
  if (tokens > kMaxQuestionTokens) {
    throw InputError(Cat(name, " takes a question of at most ", kMaxQuestionTokens, " tokens, got ", tokens, "."));
  }
  Policy guided = *this;
  guided.question_tokens = tokens;
  guided.method.recent = guided.method.query_window = guided.shape.query_window = tokens;
  ResolveSize(guided);
  return guided;
}

void Policy::RequireRoomFor(size_t pinned) const {
  const size_t needed = ProtectedEntries(method, pinned);
  const Schedule& later = method.At(Moment::kDecoding).schedule;
  const bool is_periodic = decode_rule() == DecodeRule::kPeriodic && !later.target_ratio;
  const size_t size = is_periodic ? later.target : budget.value_or(needed);
  if (size >= needed) return;
  throw InputError(Cat("a budget of ", size, " entries cannot hold the ", needed, " that ", name,
                       pinned > 0 ? " and the pinned prefix protect" : " protects", ". Raise ",
                       is_periodic ? "target_size" : SizeFlag(), "."));
}

Policy ResolvePolicy(const Compression& compression, const ModelFacts& model) {
  compression.Validate();
  const Expression expression = MethodExpression(compression);
  Policy policy{.asked = compression,
                .name = ToString(expression),
                .method = BuildMethod(expression, compression.compat, &model),

                .protects = compression.compat == Compat::kNone};
  Method& method = policy.method;
  const bool keeps_windows =
      compression.budget || compression.kv_memory || method.schedule.decode != DecodeRule::kAppend;
  policy.record_step = std::max(keeps_windows ? kShortRecordStep : kRecordStep, model.image_block);
  if (compression.ratio == 0) {
    method.gate = nullptr;
    method.schedule.has_own_rule = false;
  }
  if (method.renumbers && model.ropes.empty()) {
    throw InputError(Cat(policy.name, " moves keys to new positions, which needs a model with plain RoPE. Use ",
                         "streamingllm(positions=original), finch(rerotate_keys=false) or another method."));
  }
  policy.is_endless =
      compression.endless && (compression.budget || compression.kv_memory) && method.scorer && !model.ropes.empty();
  policy.shape = ShapeFor(policy, model);
  policy.shape.RequireStorable();
  if (method.NarrowsKeys() && !policy.shape.CanNarrow())
    throw InputError("think cannot narrow keys that are on a GPU, or that hold the values too, as latent ones do.");
  RequireLayersExist(compression, policy);
  ResolveSize(policy);
  return policy;
}

Policy SharedPolicy(std::span<const Policy> policies, const ModelFacts& model) {
  Policy shared{.asked = policies.front().asked,
                .name = "none",
                .record_step = std::max(kRecordStep, model.image_block),
                .protects = policies.front().protects};
  // So that it records while it reads, and keeps its windows afterwards.
  shared.method.schedule.waits_for_decode = true;
  bool has_notes = false;
  for (const Policy& policy : policies) {
    const Method& method = policy.method;
    std::ignore = shared.method.AddSignalsOf({.query_window = method.query_window,
                                              .needs_mass = method.needs_mass && !method.mass_of_last_queries,
                                              .recorders = method.recorders});
    has_notes = has_notes || policy.shape.has_notes;
  }
  shared.shape = ShapeFor(shared, model);
  shared.shape.has_notes = has_notes;
  shared.shape.ropes = model.ropes;
  return shared;
}

}  // namespace kvsift

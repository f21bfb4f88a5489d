#include "session/policy.h"

#include <algorithm>
#include <ranges>

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

constexpr std::string_view kDefaultMethod = "adakv(snapkv)";
constexpr double kDefaultRatio = 0.5;
constexpr size_t kDefaultChunk = 512;
constexpr size_t kAnswerRoom = 256;
constexpr size_t kMaxDecodeInterval = 64;

int SizesGiven(const Compression& compression) {
  return int{compression.ratio.has_value()} + int{compression.budget.has_value()} +
         int{compression.kv_memory.has_value()};
}

Expression MethodExpression(const Compression& compression) {
  if (!compression.method.empty()) return ParseExpression(compression.method);
  return ParseExpression(SizesGiven(compression) > 0 ? kDefaultMethod : "none");
}

size_t ProtectedEntries(const Method& method, size_t pinned) {
  return std::max(pinned, method.sinks) + std::max<size_t>(method.recent, 1);
}

/// Divides the entries that fit in a byte limit between the budget and the room above it.
struct Division {
  size_t budget;
  size_t room;
};

Division Divide(size_t entries, std::optional<size_t> chunk) {
  const size_t least = std::min(kAnswerRoom, entries / 2);
  const size_t room = std::max(least, chunk.value_or(std::min(entries / 4, kDefaultChunk)));
  return {Excess(entries, room), room};
}

void FitToBytes(size_t limit, std::optional<size_t> chunk, Policy& policy) {
  // A fork copies the last page of every head.
  const auto bytes_for = [&](size_t entries) { return policy.shape.BytesAtMost(entries + kPageEntries); };
  const auto sizes = std::views::iota(uint32_t{1}, uint32_t{2 * kMaxCount});
  const size_t entries = *std::ranges::partition_point(sizes, [&](size_t n) { return bytes_for(n) <= limit; }) - 1;
  const size_t needed = ProtectedEntries(policy.method, 0);
  const Division division = Divide(entries, chunk);
  if (division.budget < needed) {
    const size_t least = *std::ranges::partition_point(sizes, [&](size_t n) { return Divide(n, chunk).budget < needed; });
    throw InputError(Cat("--kv-memory ", FormatBytes(limit), " is too little memory: ", policy.name,
                         " needs more than ", FormatBytes(bytes_for(least)), " on this model",
                         chunk ? " with this --chunk." : "."));
  }
  policy.budget = division.budget;
  policy.answer_room = division.room;
  policy.chunk = chunk.value_or(std::max<size_t>(division.room, 1));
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
  BuildMethod(MethodExpression(*this), compat);
}

void Policy::RequireRoomFor(size_t pinned) const {
  const size_t needed = ProtectedEntries(method, pinned);
  if (!budget || *budget >= needed) return;
  throw InputError(Cat("a budget of ", *budget, " entries cannot hold the ", needed, " that ", name,
                       pinned > 0 ? " and the pinned prefix protect" : " protects", ". Raise ", size_flag, "."));
}

Policy ResolvePolicy(const Compression& compression, const std::vector<LayerShape>& layers) {
  compression.Validate();
  const Expression expression = MethodExpression(compression);
  Policy policy{.name = ToString(expression), .method = BuildMethod(expression, compression.compat)};
  policy.shape = {layers, compression.key_type, compression.value_type, policy.method.query_window};
  policy.protects = compression.compat == Compat::kNone;
  policy.min_tokens = policy.protects ? compression.min_tokens : 0;
  policy.size_flag = compression.kv_memory ? "--kv-memory" : "--budget";
  if (compression.chunk != 0) policy.byte_limit = compression.kv_memory.value_or(PagePool::kNoLimit);
  RequireLayersExist(compression, policy);
  if (!policy.method.scorer) return policy;

  if (compression.kv_memory) {
    FitToBytes(*compression.kv_memory, compression.chunk, policy);
  } else if (compression.budget) {
    policy.budget = compression.budget;
    policy.chunk = compression.chunk.value_or(kDefaultChunk);
    policy.answer_room = std::max(policy.chunk, kAnswerRoom);
  } else if (const double ratio = compression.ratio.value_or(policy.protects ? kDefaultRatio : 0); ratio > 0) {
    policy.ratio = ratio;
    policy.chunk = compression.chunk.value_or(0);
  }
  policy.interval = std::clamp<size_t>(policy.budget.value_or(0) / 16, 1, kMaxDecodeInterval);
  if (policy.chunk > 0) policy.interval = std::min(policy.interval, policy.chunk);
  policy.RequireRoomFor(0);
  return policy;
}

}  // namespace kvsift

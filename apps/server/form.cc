#include "server/form.h"

#include <algorithm>
#include <random>

namespace kvsift::server {

std::string RandomId() {
  constexpr std::string_view kLetters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id(32, ' ');
  for (char& letter : id) letter = kLetters[random() % kLetters.size()];
  return id;
}

void InOrder(const ReplyText& added, const std::function<void(const std::string&)>& on_reasoning,
             const std::function<void(const std::string&)>& on_content,
             const std::function<void(const CallPart&)>& on_call) {
  std::span<const CallPart> parts = added.calls;
  for (; !parts.empty() && parts[0].added.name.empty(); parts = parts.subspan(1)) on_call(parts[0]);
  if (!added.reasoning.empty()) on_reasoning(added.reasoning);
  if (!added.content.empty()) on_content(added.content);
  std::ranges::for_each(parts, on_call);
}

Json TimingsOf(const Reply& reply) {
  const auto per_token = [](const Rate& rate) { return rate.tokens > 0 ? 1000 * rate.seconds / rate.tokens : 0; };
  Json timings = {{"cache_n", reply.cached_tokens}};
  timings.update(apps::ToJson(reply.timings));
  timings["prompt_per_token_ms"] = per_token(reply.timings.prompt);
  timings["predicted_per_token_ms"] = per_token(reply.timings.predicted);
  return timings;
}

Json CacheOf(const Reply& reply) {
  Json cache = apps::ToJson(reply.cache);
  cache["pinned"] = reply.pinned_tokens;
  cache["share_seen"] = reply.share_seen;
  cache["diverged_at"] = reply.diverged_at ? Json(*reply.diverged_at) : Json();
  return cache;
}

Json WithMeasures(Json json, const Reply& reply) {
  json["timings"] = TimingsOf(reply);
  json["kv_cache"] = CacheOf(reply);
  return json;
}

bool IsCutShort(const Reply& reply) {
  return reply.stop == StopReason::kTokenLimit || reply.stop == StopReason::kContextFull;
}

Json ProgressOf(const Reply& progress) {
  return {{"total", progress.prompt_tokens},
          {"cache", progress.cached_tokens},
          {"processed", progress.cached_tokens + progress.timings.prompt.tokens},
          {"time_ms", static_cast<int64_t>(1000 * progress.timings.prompt.seconds)}};
}

}  // namespace kvsift::server

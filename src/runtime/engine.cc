#include "runtime/engine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/adapter.h"
#include "runtime/engine_parts.h"
#include "runtime/weights.h"

namespace kvsift {
namespace {

/// Counts rather than stops early, so that the loop is vectorised.
bool AllFinite(std::span<const float> values) {
  return std::ranges::count_if(values, [](float value) { return std::isfinite(value); }) == std::ssize(values);
}

}  // namespace

Engine::~Engine() = default;

const Vocabulary& Engine::vocabulary() const { return parts_->vocabulary; }

llama_model& Engine::weights() const { return *parts_->weights; }

bool Engine::HasF32Weights() const {
  return llama_model_size(&weights()) == sizeof(float) * llama_model_n_params(&weights());
}

size_t Engine::input_width() const { return llama_model_n_embd_inp(&weights()); }

const std::string& Engine::fingerprint() const {
  const std::scoped_lock lock(parts_->fingerprint_mutex);
  if (parts_->fingerprint.empty()) parts_->fingerprint = facts_.fingerprint();
  return parts_->fingerprint;
}

std::map<std::string, std::string> Engine::rope_settings() const {
  std::map<std::string, std::string> settings = MetadataUnder(weights(), info_.architecture + ".rope.");
  std::string frequencies;
  // To six digits, so that machines agree.
  std::vector<Rope> ropes = facts_.ropes;
  ropes.insert(ropes.end(), facts_.bounded.sliding_ropes.begin(), facts_.bounded.sliding_ropes.end());
  for (const Rope& rope : ropes) {
    for (const double frequency : rope.frequencies) frequencies += std::to_string(std::log(frequency));
    frequencies += rope.pairs_are_halves ? 'h' : 'n';
  }
  settings["frequencies"] = QuickDigest(frequencies);
  if (info_.window > 0) settings["window"] = std::to_string(info_.window);
  return settings;
}

void Engine::AppendImage(const Image& image, std::vector<Token>& tokens, ImageParts& parts) const {
  if (!parts_->projector) throw InputError("an image needs the model's projector: give its file with --mmproj.");
  parts_->projector->Append(image, tokens, parts);
}

std::string Engine::ProjectorIdentity() const { return parts_->projector ? parts_->projector->identity() : ""; }

size_t Engine::RowsCopied() const {
  size_t rows = 0;
  for (const auto& [memory, gpu] : parts_->gpus) rows += gpu->rows_copied();
  return rows;
}

const float* Engine::EmbeddingsOf(const ForwardShare& share, const std::stop_token& stop) const {
  const ImagePart& part = share.images->Of(share.tokens[0]);
  if (!part.content) throw Error("the session would have to read an image again, and no longer has it.");
  if (part.content->image) parts_->projector->Encode(part, stop);
  const std::vector<float>& embeddings = part.content->embeddings;
  return &embeddings[embeddings.size() / part.tokens * ImageParts::PatchOf(share.tokens[0])];
}

void Engine::RunHooked(std::span<const ForwardShare> shares, const float* embeddings, const std::stop_token& stop) {
  Context& context = *parts_->context;
  parts_->stop = stop;
  // An empty scratch cache accepts any first position.
  llama_memory_clear(context.memory(), false);
  context.Clear();
  std::array<PassShare, kMaxPassSequences> caches{};
  // A pass's first sequence always predicts, since only logits show that its numbers stayed finite.
  const auto predicts = [&](size_t i) { return i == 0 || shares[i].logits != nullptr; };
  for (size_t i = 0; i < shares.size(); ++i) {
    caches.at(i) = {shares[i].cache, shares[i].tokens.size()};
    context.Add(shares[i].tokens, shares[i].first_position, predicts(i));
  }
  const ForwardShare& first = shares.front();
  if (const Token patch = first.tokens[0]; ImageParts::IsPatch(patch)) {
    const ImagePart& part = first.images->Of(patch);
    caches[0].sees_ahead = part.sees_ahead;
    if (const std::span places = part.content->places; !places.empty()) {
      context.Place(places.subspan(ImageParts::PatchOf(patch), first.tokens.size()),
                    std::max(0, first.images->PartStart(patch, first.first_position)));
    }
  }
  if (std::exchange(parts_->last_pass_tokens, first.tokens.size()) > 1 && first.tokens.size() == 1) {
    for (const auto& [memory, gpu] : parts_->gpus) gpu->Trim();
  }
  parts_->hook->Begin(std::span(caches).first(shares.size()), info_.threads);
  parts_->recurrent->Enter(first.cache->bounded().recurrent.get());
  parts_->failure = nullptr;
  context.Run(embeddings);
  if (parts_->failure) std::rethrow_exception(parts_->failure);
  if (!parts_->hook->RanWhole())
    throw Error(Cat("the ", info_.architecture, " model's graph changed after it was loaded."));
  for (size_t i = 0; i < shares.size(); ++i) {
    if (predicts(i) && !AllFinite(context.Logits(i))) {
      parts_->hook->Wipe();
      throw Error("the model's output is not finite. Its weights may be damaged; else try -ctk f32 -ctv f32.");
    }
    if (shares[i].logits != nullptr) shares[i].logits->reserve(info_.vocabulary);
  }
  parts_->hook->Commit();
  for (const ForwardShare& share : shares) parts_->recurrent->Leave(share.cache->CommitPass());
}

void Engine::Forward(std::span<const ForwardShare> shares, const std::stop_token& stop) {
  const float* embeddings = ImageParts::IsPatch(shares[0].tokens[0]) ? EmbeddingsOf(shares[0], stop) : nullptr;
  const std::scoped_lock lock(parts_->mutex);
  RunHooked(shares, embeddings, stop);
  for (size_t i = 0; i < shares.size(); ++i) {
    if (shares[i].logits == nullptr) continue;
    const std::span<const float> logits = parts_->context->Logits(i);
    shares[i].logits->assign(logits.begin(), logits.end());
  }
}

void Engine::ForwardAdapted(KvCache& cache, const Restoration& restoration, int32_t first_position,
                            const std::stop_token& stop) {
  const size_t count = restoration.embeddings.rows();
  if (count > micro_batch_ || restoration.embeddings.columns() != input_width()) {
    throw InputError(Cat("the ", count, " embeddings do not fit the model's width, or its micro-batch."));
  }
  const std::scoped_lock lock(parts_->mutex);
  const ScopedAdapter adapter(weights(), *parts_->context->get(), parts_->loras, info_.architecture,
                              restoration.adapter);
  const std::vector<float> embeddings = restoration.embeddings.Packed();
  const std::vector<Token> stand_ins(count);
  RunHooked(std::array{ForwardShare{&cache, stand_ins, first_position}}, embeddings.data(), stop);
}

ParallelFor Engine::Parallel() {
  return [this](size_t count, const std::function<void(size_t)>& job) {
    const std::scoped_lock lock(parts_->mutex);
    parts_->team.For(count, job);
  };
}

}  // namespace kvsift

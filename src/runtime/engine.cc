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
  MakeRoomFor(shares.size());
  const size_t tokens = shares.front().tokens.size();
  if (std::exchange(parts_->last_pass_tokens, tokens) > 1 && tokens == 1) {
    for (const auto& [memory, gpu] : parts_->gpus) gpu->Trim();
  }
  parts_->context->Run(shares, embeddings, stop);
}

void Engine::Forward(std::span<const ForwardShare> shares, const std::stop_token& stop) {
  const float* embeddings = ImageParts::IsPatch(shares[0].tokens[0]) ? EmbeddingsOf(shares[0], stop) : nullptr;
  const std::scoped_lock lock(parts_->mutex);
  RunHooked(shares, embeddings, stop);
}

void Engine::ForwardAdapted(KvCache& cache, const Restoration& restoration, int32_t first_position,
                            const std::stop_token& stop) {
  const size_t count = restoration.embeddings.rows();
  if (count > micro_batch_ || restoration.embeddings.columns() != input_width()) {
    throw InputError(Cat("the ", count, " embeddings do not fit the model's width, or its micro-batch."));
  }
  const std::scoped_lock lock(parts_->mutex);
  const ScopedAdapter adapter(weights(), parts_->context->get(), parts_->loras, info_.architecture,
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

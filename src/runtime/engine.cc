#include "runtime/engine.h"

#include <cmath>
#include <utility>

#include "base/digest.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/system.h"
#include "runtime/adapter.h"
#include "runtime/loaded_model.h"
#include "runtime/weights.h"

namespace kvsift {

Engine::Engine(const std::string& path, const ModelOptions& options)
    : loaded_(std::make_shared<LoadedModel>(path, options)), adapter_scales_(loaded_->loras.scales) {}

Engine::Engine(const Engine& other, std::span<const float> adapter_scales)
    : loaded_(other.loaded_), adapter_scales_(adapter_scales.begin(), adapter_scales.end()) {
  if (adapter_scales.size() != other.adapter_scales_.size() ||
      !std::ranges::all_of(adapter_scales, [](float scale) { return std::isfinite(scale); }))
    throw InputError(Cat("the model has ", other.adapter_scales_.size(), " adapters, and each needs a finite scale."));
}

Engine::~Engine() = default;

const ModelInfo& Engine::info() const { return loaded_->info; }

const ModelFacts& Engine::facts() const { return loaded_->facts; }

const Vocabulary& Engine::vocabulary() const { return loaded_->vocabulary; }

llama_model& Engine::weights() const { return *loaded_->weights; }

bool Engine::HasF32Weights() const {
  return llama_model_size(&weights()) == sizeof(float) * llama_model_n_params(&weights());
}

bool Engine::roles_differ() const { return loaded_->roles_differ; }

size_t Engine::input_width() const { return llama_model_n_embd_inp(&weights()); }

std::string Engine::fingerprint(Coverage coverage) const { return loaded_->Fingerprint(coverage, adapter_scales_); }

std::string Engine::arithmetic() const {
  // Raise it with any change to kvsift's kernels that changes their bits.
  constexpr int kKernelVersion = 3;
  const SystemInfo system = DescribeSystem();
  return Cat(kKernelVersion, ' ', system.kernels, ' ', ggml_commit(), ' ', system.ggml_features, ' ', info().gpus, ' ',
             info().gpu_layers);
}

std::map<std::string, std::string> Engine::rope_settings() const {
  std::map<std::string, std::string> settings = MetadataUnder(weights(), info().architecture + ".rope.");
  std::string frequencies;
  // To six digits, so that machines agree.
  std::vector<Rope> ropes = facts().ropes;
  ropes.insert(ropes.end(), facts().bounded.sliding_ropes.begin(), facts().bounded.sliding_ropes.end());
  for (const Rope& rope : ropes) {
    for (const double frequency : rope.frequencies) frequencies += std::to_string(std::log(frequency));
    frequencies += rope.pairs_are_halves ? 'h' : 'n';
  }
  settings["frequencies"] = QuickDigest(frequencies);
  if (info().window > 0) settings["window"] = std::to_string(info().window);
  return settings;
}

void Engine::AppendImage(const Image& image, std::vector<Token>& tokens, ImageParts& parts) const {
  if (!loaded_->projector) throw InputError("an image needs the model's projector: give its file with --mmproj.");
  loaded_->projector->Append(image, tokens, parts);
}

std::string Engine::Shown(Token token) const {
  if (ImageParts::IsPatch(token)) return ImageParts::PatchOf(token) == 0 ? "[image]" : "";
  return vocabulary().has_tokenizer() ? vocabulary().Spelling(token) : Cat(' ', token);
}

std::string Engine::ProjectorIdentity(Coverage coverage) const {
  return loaded_->projector ? loaded_->projector->identity(coverage) : "";
}

size_t Engine::RowsCopied() const {
  size_t rows = 0;
  for (const auto& [memory, gpu] : loaded_->gpus) rows += gpu->rows_copied();
  return rows;
}

size_t Engine::GpuPeakBytes() const {
  size_t most = 0;
  for (const auto& [memory, gpu] : loaded_->gpus) most = std::max(most, gpu->peak_bytes());
  return most;
}

size_t Engine::HostWeightBytes() const {
  const bool is_unified = std::ranges::any_of(loaded_->gpus, [](const auto& one) { return one.second->is_unified(); });
  return SaturatingSub(info().weight_bytes, is_unified ? 0 : info().gpu_weight_bytes);
}

MemoryLimit Engine::WithGpus(size_t host_bytes) const {
  MemoryLimit limit{host_bytes};
  for (const auto& [memory, gpu] : loaded_->gpus) {
    if (host_bytes != PagePool::kNoLimit && !gpu->is_unified()) limit.on_top += gpu->limit();
  }
  limit.bytes += limit.on_top;
  return limit;
}

const float* Engine::EmbeddingsOf(const BatchItem& item, const std::stop_token& stop) const {
  const Token first = item.cache->tokens()[item.cache->tokens_seen() - item.tokens];
  if (!ImageParts::IsPatch(first)) return nullptr;
  const ImagePart& part = item.cache->images().Of(first);
  if (!part.content) throw Error("the session would have to read an image again, and no longer has it.");
  if (part.content->image) loaded_->projector->Encode(part, stop);
  const std::vector<float>& embeddings = part.content->embeddings;
  return &embeddings[embeddings.size() / part.tokens * ImageParts::PatchOf(first)];
}

void Engine::UseOwnScales() {
  if (loaded_->loras.scales == adapter_scales_) return;
  loaded_->loras.scales = adapter_scales_;
  loaded_->loras.Apply(loaded_->context->get());
}

void Engine::RunHooked(std::span<const BatchItem> items, TokenRole role, const float* embeddings,
                       const std::stop_token& stop) {
  if (items.size() > loaded_->context->sequences()) {
    std::unique_ptr<HookedContext> larger = loaded_->context->WithRoomFor(items.size());
    loaded_->loras.Apply(larger->get());
    loaded_->context = std::move(larger);
  }
  const bool is_long_prompt = role == TokenRole::kPrompt && items.front().tokens > kMostTreeTokens;
  if (std::exchange(loaded_->has_read_prompt, is_long_prompt) && !is_long_prompt) {
    for (const auto& [memory, gpu] : loaded_->gpus) gpu->Trim();
  }
  const PassLoad load = PassLoad::Of(items, role);
  loaded_->context->TakeWaitedSeconds();
  const Stopwatch watch;
  loaded_->context->Run(items, role, embeddings, stop);
  const std::scoped_lock lock(loaded_->costs_mutex);
  loaded_->costs->Note(load, watch.seconds(), loaded_->context->TakeWaitedSeconds());
}

void Engine::Forward(std::span<const BatchItem> items, const std::stop_token& stop, TokenRole role) {
  const float* embeddings = EmbeddingsOf(items[0], stop);
  const std::scoped_lock lock(loaded_->mutex);
  UseOwnScales();
  RunHooked(items, role, embeddings, stop);
}

void Engine::ForwardAdapted(TokenCache& cache, const Restoration& restoration) try {
  const BatchItem item{&cache, restoration.embeddings.rows()};
  if (item.tokens > micro_batch() || restoration.embeddings.columns() != input_width())
    throw InputError(Cat("the ", item.tokens, " embeddings do not fit the model's width, or its micro-batch."));
  const std::scoped_lock lock(loaded_->mutex);
  UseOwnScales();
  const ScopedAdapter adapter(weights(), loaded_->context->get(), loaded_->loras, info().architecture,
                              restoration.adapter);
  RunHooked({&item, 1}, TokenRole::kPrompt, restoration.embeddings.Packed().data(), {});
} catch (...) {
  cache.Retract(restoration.embeddings.rows());
  throw;
}

PassCosts Engine::costs() const {
  const std::scoped_lock lock(loaded_->costs_mutex);
  return *loaded_->costs;
}

void Engine::SetCosts(const PassCosts& costs) {
  const std::scoped_lock lock(loaded_->costs_mutex);
  *loaded_->costs = costs;
}

DraftModel* Engine::draft_model() const { return loaded_->draft_model.get(); }

bool Engine::has_mtp_head() const { return loaded_->mtp_head != nullptr; }

void Engine::UseMtpHead(const std::function<void(MtpHead&)>& use) {
  const std::scoped_lock lock(loaded_->mutex);
  use(*loaded_->mtp_head);
}

ParallelFor Engine::Parallel() {
  return [this](size_t count, const std::function<void(size_t)>& job) {
    const std::scoped_lock lock(loaded_->mutex);
    loaded_->team.For(count, job);
  };
}

}  // namespace kvsift

// How an Engine loads a model and comes to understand its graph.
#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/engine_parts.h"
#include "runtime/mask_probe.h"
#include "runtime/model_facts.h"
#include "runtime/weights.h"

namespace kvsift {
namespace {

constexpr size_t kMaxContext = size_t{1} << 30;
constexpr size_t kMaxMicroBatch = 8192;

void Validate(const ModelOptions& options) {
  if (options.threads > GGML_MAX_N_THREADS) {
    throw InputError(Cat("the number of threads must be at most ", GGML_MAX_N_THREADS, ", got ", options.threads, "."));
  }
  if (options.context > kMaxContext) {
    throw InputError(Cat("the context must be at most ", kMaxContext, " tokens, got ", options.context, "."));
  }
  if (options.micro_batch < 1 || options.micro_batch > kMaxMicroBatch) {
    throw InputError(
        Cat("the micro-batch must be from 1 to ", kMaxMicroBatch, " tokens, got ", options.micro_batch, "."));
  }
  if (options.image_max_tokens > ImageParts::kMaxPatches)
    throw InputError(Cat("--image-max-tokens must be at most ", ImageParts::kMaxPatches, "."));
}

}  // namespace

void Engine::RefuseIf(std::string_view objection, const std::string& path) const {
  if (objection.empty()) return;
  throw UnsupportedModel(
      Cat("the ", info_.architecture, " model ", Quote(path), " is not supported: it has ", objection, "."));
}

void Engine::CompleteSurvey(const std::string& path) {
  GraphSurvey& survey = parts_->context->survey();
  if (llama_model_n_swa(&weights()) > 0) {
    RefuseIf(ProbeMasks(weights(), parts_->team, survey) ? "" : "an unknown kind of window", path);
    const bool is_bounded =
        std::ranges::all_of(survey.layers(), [](const auto& layer) { return layer.shape.window > 0; });
    RefuseIf(is_bounded ? "only sliding windows, and so a cache that stops growing" : "", path);
  }
  for (GraphLayer& layer : survey.layers()) {
    if (ggml_backend_buffer_is_host(layer.keys->buffer)) continue;
    ggml_backend_buffer_type_t memory = ggml_backend_buffer_get_type(layer.keys->buffer);
    std::shared_ptr<Gpu>& gpu = parts_->gpus[memory];
    if (!gpu) {
      gpu = std::make_shared<Gpu>(memory);
      info_.gpus += (info_.gpus.empty() ? "" : ", ") + gpu->name();
    }
    layer.shape.device = gpu.get();
    ++info_.gpu_layers;
  }
  if (survey.has_learned_positions() && info_.context > info_.trained_context) {
    throw InputError(Cat("the ", info_.architecture, " model has learned positions for only ", info_.trained_context,
                         " tokens, so -c cannot be ", info_.context, "."));
  }
}

void Engine::MakeRoomFor(size_t sequences) {
  if (sequences <= parts_->context->sequences()) return;
  std::unique_ptr<HookedContext> larger = parts_->context->WithRoomFor(sequences);
  parts_->loras.Apply(larger->get());
  parts_->context = std::move(larger);
}

Engine::Engine(const std::string& path, const ModelOptions& options) : micro_batch_(options.micro_batch) {
  Validate(options);
  llama_model_ptr loaded = LoadWeights(path, options);
  info_ = Describe(*loaded);
  info_.context = options.context > 0 ? options.context : std::min(info_.trained_context, kMaxContext);
  info_.threads = options.threads > 0 ? options.threads : std::min<size_t>(PhysicalCores(), GGML_MAX_N_THREADS);
  RefuseIf(KindObjection(*loaded), path);
  // llama.cpp holds a recurrent state for each sequence that it has room for, so a hybrid starts with one.
  const size_t sequences = llama_model_is_hybrid(loaded.get()) ? 1 : pass_sequences();
  parts_ = std::make_unique<Parts>(std::move(loaded), options, info_.threads);

  parts_->context = std::make_unique<HookedContext>(weights(), parts_->team, micro_batch_, sequences, UsesGpu(options));
  const GraphSurvey& survey = parts_->context->survey();
  RefuseIf(llama_get_memory(&parts_->context->get()) == nullptr ? "no key-value cache" : survey.Objection(), path);
  CompleteSurvey(path);
  parts_->context->Hook();
  // After the survey, which would take their matrices for the model's.
  parts_->loras.Apply(parts_->context->get());
  const RecurrentShape recurrent(survey.RecurrentTensors());
  if (!options.projector.empty()) parts_->projector = std::make_unique<Projector>(weights(), options, info_.threads);

  facts_ = GatherFacts(survey, info_.architecture, std::filesystem::absolute(path));
  facts_.fingerprint = [own = facts_.fingerprint, adapters = parts_->loras.Fingerprint()] { return own() + adapters; };
  facts_.bounded.pass_tokens = micro_batch_;
  facts_.bounded.recurrent_bytes = recurrent.bytes();
  facts_.bounded.make_recurrent = [recurrent](const std::shared_ptr<PagePool>& pool) { return recurrent.Make(pool); };
  facts_.image_block = parts_->projector ? parts_->projector->block() : 0;
  info_.layers = facts_.layers.size();
  info_.vocabulary = vocabulary().size();
  info_.sliding_layers = facts_.bounded.sliding.size();
  info_.window = facts_.bounded.window();
  info_.recurrent_bytes = recurrent.bytes();
  info_.takes_images = parts_->projector != nullptr;
}

}  // namespace kvsift

// How an Engine loads a model and comes to understand its graph.
#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/engine_parts.h"
#include "runtime/model_facts.h"
#include "runtime/weights.h"
#include "runtime/window_probe.h"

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

void Engine::OpenContext(bool uses_gpu) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_ubatch = static_cast<uint32_t>(micro_batch_);
  params.n_seq_max = static_cast<uint32_t>(pass_sequences_);
  params.kv_unified = true;
  params.op_offload = false;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  // On a GPU, new keys and values wait there until their layer's attention.
  if (uses_gpu) params.type_k = params.type_v = GGML_TYPE_F32;
  params.cb_eval_user_data = params.abort_callback_data = parts_.get();
  params.abort_callback = [](void* parts) { return static_cast<Parts*>(parts)->stop.stop_requested(); };
  params.cb_eval = [](ggml_tensor* node, bool asks, void* data) noexcept {
    Parts& parts = *static_cast<Parts*>(data);
    try {
      if (asks && parts.hook) return parts.hook->Visit(*node);
      if (!parts.failure) asks ? parts.survey.Visit(*node) : parts.hook->Inspect(*node);
    } catch (...) {
      parts.failure = std::current_exception();
    }
    return !asks;  // After a node has run, false would skip nodes that later ones need.
  };
  parts_->context = std::make_unique<Context>(weights(), params, parts_->team);
}

void Engine::CompleteSurvey(const std::string& path) {
  std::vector<GraphLayer>& layers = parts_->survey.layers();
  std::vector<size_t> windows(layers.size());
  if (llama_model_n_swa(&weights()) > 0)
    windows = ProbeWindows(weights(), parts_->team).value_or(std::vector<size_t>());
  RefuseIf(windows.size() != layers.size() ? "attention in chunks, or another kind of window" : "", path);
  RefuseIf(std::ranges::count(windows, 0) == 0 ? "only sliding windows, and so a cache that stops growing" : "", path);
  for (size_t index = 0; index < layers.size(); ++index) {
    GraphLayer& layer = layers[index];
    layer.shape.window = windows[index];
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
  if (parts_->survey.has_learned_positions() && info_.context > info_.trained_context) {
    throw InputError(Cat("the ", info_.architecture, " model has learned positions for only ", info_.trained_context,
                         " tokens, so -c cannot be ", info_.context, "."));
  }
}

Engine::Engine(const std::string& path, const ModelOptions& options) : micro_batch_(options.micro_batch) {
  Validate(options);
  llama_model_ptr loaded = LoadWeights(path, options);
  info_ = Describe(*loaded);
  info_.context = options.context > 0 ? options.context : std::min(info_.trained_context, kMaxContext);
  info_.threads = options.threads > 0 ? options.threads : std::min<size_t>(PhysicalCores(), GGML_MAX_N_THREADS);
  RefuseIf(KindObjection(*loaded), path);
  if (!llama_model_is_hybrid(loaded.get())) pass_sequences_ = std::min(kMaxPassSequences, micro_batch_);
  parts_ = std::make_unique<Parts>(std::move(loaded), options, info_.threads);

  OpenContext(UsesGpu(options));
  RefuseIf(parts_->context->memory() == nullptr ? "no key-value cache" : "", path);
  parts_->context->Decode(std::array<Token, 1>{0}, 0);
  if (parts_->failure) std::rethrow_exception(parts_->failure);
  RefuseIf(parts_->survey.Objection(), path);
  CompleteSurvey(path);
  parts_->hook = std::make_unique<AttentionHook>(parts_->survey);
  // After the survey, which would take their matrices for the model's.
  parts_->loras.Apply(*parts_->context->get());
  parts_->recurrent = std::make_unique<RecurrentLayers>(parts_->survey.RecurrentTensors());
  const RecurrentLayers& recurrent = *parts_->recurrent;
  if (!options.projector.empty()) parts_->projector = std::make_unique<Projector>(weights(), options, info_.threads);

  facts_ = GatherFacts(parts_->survey, info_.architecture, std::filesystem::absolute(path));
  facts_.fingerprint = [own = facts_.fingerprint, adapters = parts_->loras.Fingerprint()] { return own() + adapters; };
  facts_.bounded.pass_tokens = micro_batch_;
  facts_.bounded.recurrent_bytes = recurrent.bytes();
  facts_.bounded.make_recurrent = [&recurrent](const std::shared_ptr<PagePool>& pool) { return recurrent.Make(pool); };
  facts_.image_block = parts_->projector ? parts_->projector->block() : 0;
  info_.layers = facts_.layers.size();
  info_.vocabulary = vocabulary().size();
  info_.sliding_layers = facts_.bounded.sliding.size();
  info_.window = facts_.bounded.window();
  info_.recurrent_bytes = recurrent.bytes();
  info_.takes_images = parts_->projector != nullptr;
}

}  // namespace kvsift

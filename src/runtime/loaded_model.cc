#include "runtime/loaded_model.h"

#include <algorithm>
#include <filesystem>

#include "base/strings.h"
#include "kvsift/error.h"
#include "platform/machine.h"
#include "runtime/gpu/placement.h"
#include "runtime/mask_probe.h"
#include "runtime/model_facts.h"
#include "runtime/weights.h"

namespace kvsift {
namespace {

constexpr size_t kMaxContext = size_t{1} << 30;
constexpr size_t kMaxMicroBatch = 8192;
/// Each micro-batch of a prompt sends the GPU all that is not there.
constexpr size_t kStagedMicroBatch = 2048;

llama_model_ptr ValidateAndLoad(const std::string& path, const ModelOptions& options, const LlamaFlags& flags) {
  if (options.threads > GGML_MAX_N_THREADS) {
    throw InputError(Cat("the number of threads must be at most ", GGML_MAX_N_THREADS, ", got ", options.threads, "."));
  }
  if (options.context > kMaxContext) {
    throw InputError(Cat("the context must be at most ", kMaxContext, " tokens, got ", options.context, "."));
  }
  if (options.micro_batch > kMaxMicroBatch) {
    throw InputError(
        Cat("the micro-batch must be at most ", kMaxMicroBatch, " tokens, got ", options.micro_batch, "."));
  }
  if (options.image_max_tokens > ImageParts::kMaxPatches)
    throw InputError(Cat("--image-max-tokens must be at most ", ImageParts::kMaxPatches, "."));
  return LoadWeights(path, options, flags.ForModel(), flags.ForContext());
}

void RefuseIf(std::string_view objection, const ModelInfo& info, const std::string& path) {
  if (objection.empty()) return;
  throw UnsupportedModel(
      Cat("the ", info.architecture, " model ", Quote(path), " is not supported: it has ", objection, "."));
}

ModelInfo InfoOf(llama_model& weights, const std::string& path, const ModelOptions& options) {
  ModelInfo info = Describe(weights);
  info.context = options.context > 0 ? options.context : std::min(info.trained_context, kMaxContext);
  info.threads = options.threads > 0 ? options.threads : std::min<size_t>(UsableCores(), GGML_MAX_N_THREADS);
  RefuseIf(KindObjection(weights), info, path);
  return info;
}

void MakeContext(LoadedModel& model, const ModelOptions& options, const llama_context_params& params,
                 size_t micro_batch) {
  llama_model& weights = *model.weights;
  // llama.cpp holds a recurrent state for each sequence that it has room for, so a hybrid starts with one.
  const size_t sequences = llama_model_is_hybrid(&weights) ? 1 : std::min(kMaxPassSequences, micro_batch);
  model.context = nullptr;
  model.context = std::make_unique<HookedContext>(weights, params, model.team, model.products, micro_batch, sequences,
                                                  options.mtp && llama_model_n_layer_nextn(&weights) > 0);
  model.info.micro_batch = micro_batch;
}

/// Whether the longest text would not fit on the GPUs, and larger batches take at most a third of what is free there.
bool PrefersLargeBatches(const LoadedModel& model, const ModelOptions& options) {
  std::vector<LayerShape> layers;
  for (const GraphLayer& layer : model.context->survey().layers()) {
    if (layer.shape.window == 0 && !ggml_backend_buffer_is_host(layer.keys->buffer)) layers.push_back(layer.shape);
  }
  const size_t context = model.info.context;
  size_t room = 0;
  for (const GpuUse& use : GpuUseOf(model.context->get())) {
    const size_t added = (kStagedMicroBatch / kUsualMicroBatch - 1) * use.work_bytes +
                         GpuWorkBytes(layers, context, kStagedMicroBatch) -
                         GpuWorkBytes(layers, context, kUsualMicroBatch);
    if (3 * added > use.free_bytes) return false;
    room += std::min(use.free_bytes, options.kv_gpu_memory.value_or(use.free_bytes));
  }
  return FullBytes(layers, context) > room;
}

Gpu* GpuOf(LoadedModel& model, const ggml_tensor& tensor) {
  if (ggml_backend_buffer_is_host(tensor.buffer)) return nullptr;
  ggml_backend_buffer_type_t memory = ggml_backend_buffer_get_type(tensor.buffer);
  std::shared_ptr<Gpu>& gpu = model.gpus[memory];
  if (!gpu) gpu = std::make_shared<Gpu>(memory);
  return gpu.get();
}

/// Once all else is on the GPUs.
void LimitGpus(LoadedModel& model, const ModelOptions& options) {
  ModelInfo& info = model.info;
  size_t work_bytes = GpuWorkBytes(model.facts.layers, info.context, info.micro_batch);
  if (model.draft_model) work_bytes += model.draft_model->GpuBytes();
  for (const auto& [memory, gpu] : model.gpus) {
    gpu->SetLimit(options.kv_gpu_memory, work_bytes);
    info.kv_gpu_memory += gpu->limit();
  }
}

/// Finds what the survey's pass cannot show.
void CompleteSurvey(LoadedModel& model, const std::string& path) {
  GraphSurvey& survey = model.context->survey();
  ModelInfo& info = model.info;
  if (llama_model_n_swa(model.weights.get()) > 0) {
    RefuseIf(ProbeMasks(*model.weights, model.team, survey) ? "" : "an unknown kind of window", info, path);
    const bool is_bounded =
        std::ranges::all_of(survey.layers(), [](const auto& layer) { return layer.shape.window > 0; });
    RefuseIf(is_bounded ? "only sliding windows, and so a cache that stops growing" : "", info, path);
  }
  for (GraphLayer& layer : survey.layers()) {
    layer.shape.device = GpuOf(model, *layer.keys);
    info.gpu_layers += layer.shape.device != nullptr ? 1 : 0;
  }
  for (const GpuUse& use : GpuUseOf(model.context->get())) {
    info.gpus += (info.gpus.empty() ? "" : ", ") + use.name;
    info.gpu_weight_bytes += use.weight_bytes;
  }
  if (survey.has_learned_positions() && info.context > info.trained_context) {
    throw InputError(Cat("the ", info.architecture, " model has learned positions for only ", info.trained_context,
                         " tokens, so -c cannot be ", info.context, "."));
  }
}

}  // namespace

std::string LoadedModel::Fingerprint(Coverage coverage, std::span<const float> adapter_scales) const {
  return fingerprinter.Get(coverage) + loras.Fingerprint(coverage, adapter_scales) + flags.fingerprint();
}

LoadedModel::LoadedModel(const std::string& path, const ModelOptions& options)
    : flags(options),
      fingerprinter(path),
      weights(ValidateAndLoad(path, options, flags)),
      info(InfoOf(*weights, path, options)),
      vocabulary(*llama_model_get_vocab(weights.get())),
      loras(*weights, options.adapters),
      team(info.threads),
      products(team, vocabulary.size()) {
  llama_context_params params = flags.ForContext();
  MakeContext(*this, options, params, options.micro_batch > 0 ? options.micro_batch : kUsualMicroBatch);
  if (context->survey().leaves_gpu()) {
    params.offload_kqv = false;
    MakeContext(*this, options, params, info.micro_batch);
  }
  if (options.micro_batch == 0 && PrefersLargeBatches(*this, options))
    MakeContext(*this, options, params, kStagedMicroBatch);
  const GraphSurvey& survey = context->survey();
  RefuseIf(llama_get_memory(&context->get()) == nullptr ? "no key-value cache" : survey.Objection(), info, path);
  CompleteSurvey(*this, path);
  context->Hook();
  roles_differ = products.roles_differ();
  // After the survey, which would take their matrices for the model's.
  loras.Apply(context->get());
  const RecurrentShape recurrent(survey.RecurrentTensors(),
                                 [&](const ggml_tensor& state) { return GpuOf(*this, state); });
  ModelOptions resolved = options;
  resolved.micro_batch = info.micro_batch;
  resolved.gpu_layers = info.gpus.empty() ? 0 : kAllLayers;
  if (!options.projector.empty()) projector = std::make_unique<Projector>(*weights, resolved, info.threads);

  facts = GatherFacts(survey, info.architecture, std::filesystem::absolute(path));
  facts.fingerprint = [this, scales = loras.scales] { return Fingerprint(Coverage::kWhole, scales); };
  facts.has_fingerprint = [this, scales = loras.scales](const std::string& saved) {
    return saved == Fingerprint(CoverageOf(saved), scales);
  };
  facts.bounded.pass_tokens = info.micro_batch;
  facts.bounded.recurrent_bytes = info.recurrent_bytes = recurrent.bytes();
  facts.bounded.make_recurrent = [recurrent](const std::shared_ptr<PagePool>& pool) { return recurrent.Make(pool); };
  facts.image_block = projector ? projector->block() : 0;
  info.layers = facts.layers.size();
  info.vocabulary = vocabulary.size();
  info.sliding_layers = facts.bounded.sliding.size();
  info.window = facts.bounded.window();
  info.takes_images = projector != nullptr;

  costs = std::make_unique<PassCosts>(info, facts.layers);
  // There a token's bits depend on its batch, so the clock must not choose that.
  if (!info.gpus.empty()) costs->Fix();
  if (options.mtp) mtp_head = std::make_unique<MtpHead>(*weights, flags.ForContext(), team, path);
  if (!options.draft_model.empty()) draft_model = std::make_unique<DraftModel>(resolved, *weights, info);
  LimitGpus(*this, options);
}

}  // namespace kvsift

#include "runtime/engine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/digest.h"
#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/adapter.h"
#include "runtime/engine_parts.h"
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
}

/// Counts rather than stops early, so that the loop is vectorised.
bool AllFinite(std::span<const float> values) {
  return std::ranges::count_if(values, [](float value) { return std::isfinite(value); }) == std::ssize(values);
}

}  // namespace

Engine::Engine(const std::string& path, const ModelOptions& options) : micro_batch_(options.micro_batch) {
  Validate(options);
  llama_model_ptr loaded = LoadWeights(path);
  info_ = Describe(*loaded);
  info_.context = options.context > 0 ? options.context : std::min(info_.trained_context, kMaxContext);
  info_.threads = options.threads > 0 ? options.threads : std::min<size_t>(PhysicalCores(), GGML_MAX_N_THREADS);
  const auto refuse_if = [&](std::string_view objection) {
    if (objection.empty()) return;
    throw UnsupportedModel(
        Cat("the ", info_.architecture, " model ", Quote(path), " is not supported: it has ", objection, "."));
  };
  refuse_if(KindObjection(*loaded));
  parts_ = std::make_unique<Parts>(std::move(loaded), info_.threads);

  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_ubatch = static_cast<uint32_t>(micro_batch_);
  params.n_seq_max = static_cast<uint32_t>(pass_sequences());
  params.kv_unified = true;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  params.cb_eval_user_data = params.abort_callback_data = parts_.get();
  params.abort_callback = [](void* parts) { return static_cast<Parts*>(parts)->stop.stop_requested(); };
  params.cb_eval = [](ggml_tensor* node, bool asks, void* data) noexcept {
    Parts& parts = *static_cast<Parts*>(data);
    try {
      if (asks && parts.hook) return parts.hook->Visit(*node);
      asks ? parts.survey.Visit(*node) : parts.hook->Inspect(*node);
    } catch (const std::bad_alloc&) {
      parts.survey_failed = true;
    }
    return !asks;  // After a node has run, false would end the pass.
  };
  parts_->context = std::make_unique<Context>(weights(), params, parts_->team);
  refuse_if(parts_->context->memory() == nullptr ? "no key-value cache" : "");

  parts_->context->Decode(std::array<Token, 1>{0}, 0);
  if (parts_->survey_failed) throw std::bad_alloc();
  refuse_if(parts_->survey.Objection());
  parts_->hook = std::make_unique<AttentionHook>(parts_->survey.layers());
  facts_ = GatherFacts(parts_->survey, info_.architecture, std::filesystem::absolute(path));
  info_.layers = facts_.layers.size();
  info_.vocabulary = vocabulary().size();
}

Engine::~Engine() = default;

const Vocabulary& Engine::vocabulary() const { return parts_->vocabulary; }

llama_model& Engine::weights() const { return *parts_->weights; }

bool Engine::HasF32Weights() const {
  return llama_model_size(&weights()) == sizeof(float) * llama_model_n_params(&weights());
}

const std::string& Engine::fingerprint() const {
  const std::scoped_lock lock(parts_->fingerprint_mutex);
  if (parts_->fingerprint.empty()) parts_->fingerprint = facts_.fingerprint();
  return parts_->fingerprint;
}

std::map<std::string, std::string> Engine::rope_settings() const {
  std::map<std::string, std::string> settings = MetadataUnder(weights(), info_.architecture + ".rope.");
  std::string frequencies;
  // To six digits, so that machines agree.
  for (const Rope& rope : facts_.ropes) {
    for (const double frequency : rope.frequencies) frequencies += std::to_string(std::log(frequency));
    frequencies += rope.pairs_are_halves ? 'h' : 'n';
  }
  settings["frequencies"] = QuickDigest(frequencies);
  return settings;
}

void Engine::RunHooked(std::span<const ForwardShare> shares, float* embeddings, const std::stop_token& stop) {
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
  parts_->hook->Begin(std::span(caches).first(shares.size()), info_.threads);
  context.Run(embeddings);
  if (!parts_->hook->RanWhole())
    throw Error(Cat("the ", info_.architecture, " model's graph changed after it was loaded."));
  for (size_t i = 0; i < shares.size(); ++i) {
    if (predicts(i) && !AllFinite(context.Logits(i))) {
      throw Error("the model's output is not finite. Its weights may be damaged; else try -ctk f32 -ctv f32.");
    }
    if (shares[i].logits != nullptr) shares[i].logits->reserve(info_.vocabulary);
  }
}

void Engine::Forward(std::span<const ForwardShare> shares, const std::stop_token& stop) {
  const std::scoped_lock lock(parts_->mutex);
  RunHooked(shares, nullptr, stop);
  for (size_t i = 0; i < shares.size(); ++i) {
    if (shares[i].logits == nullptr) continue;
    const std::span<const float> logits = parts_->context->Logits(i);
    shares[i].logits->assign(logits.begin(), logits.end());
  }
  parts_->hook->Commit();
}

void Engine::ForwardAdapted(KvCache& cache, const Restoration& restoration, int32_t first_position,
                            const std::stop_token& stop) {
  const size_t count = restoration.embeddings.rows();
  if (count > micro_batch_ ||
      std::cmp_not_equal(restoration.embeddings.columns(), llama_model_n_embd_inp(&weights()))) {
    throw InputError(Cat("the ", count, " embeddings do not fit the model's width, or its micro-batch."));
  }
  const std::scoped_lock lock(parts_->mutex);
  const ScopedAdapter adapter(weights(), *parts_->context->get(), info_.architecture, restoration.adapter);
  std::vector<float> embeddings = restoration.embeddings.Packed();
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

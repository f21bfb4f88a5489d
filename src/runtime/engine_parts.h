#pragma once
#include <exception>
#include <map>
#include <mutex>

#include "runtime/attention_hook.h"
#include "runtime/context.h"
#include "runtime/engine.h"
#include "runtime/gpu/gpu.h"
#include "runtime/lora.h"
#include "runtime/recurrent_layers.h"
#include "runtime/vision/projector.h"

namespace kvsift {

struct Engine::Parts {
  Parts(llama_model_ptr loaded, const ModelOptions& options, size_t threads)
      : weights(std::move(loaded)),
        vocabulary(*llama_model_get_vocab(weights.get())),
        loras(*weights, options.adapters),
        team(threads) {}

  llama_model_ptr weights;
  Vocabulary vocabulary;
  Loras loras;
  std::unique_ptr<Projector> projector;
  std::map<ggml_backend_buffer_type_t, std::shared_ptr<Gpu>> gpus;
  std::mutex fingerprint_mutex;
  std::string fingerprint;
  std::mutex mutex;  // Guards all below.
  ThreadTeam team;
  GraphSurvey survey;
  std::unique_ptr<AttentionHook> hook;  // Null during the survey.
  std::unique_ptr<Context> context;
  std::stop_token stop;
  std::unique_ptr<RecurrentLayers> recurrent;
  std::exception_ptr failure = nullptr;  // In the callback, which none may cross.
  size_t last_pass_tokens = 0;
};

}  // namespace kvsift

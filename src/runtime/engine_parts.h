#pragma once
#include <map>
#include <mutex>

#include "runtime/engine.h"
#include "runtime/gpu/gpu.h"
#include "runtime/hooked_context.h"
#include "runtime/lora.h"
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
  std::unique_ptr<HookedContext> context;
  size_t last_pass_tokens = 0;
};

}  // namespace kvsift

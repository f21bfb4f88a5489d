#pragma once
#include <mutex>

#include "runtime/attention_hook.h"
#include "runtime/context.h"
#include "runtime/engine.h"

namespace kvsift {

struct Engine::Parts {
  Parts(llama_model_ptr loaded, size_t threads)
      : weights(std::move(loaded)), vocabulary(*llama_model_get_vocab(weights.get())), team(threads) {}

  llama_model_ptr weights;
  Vocabulary vocabulary;
  std::mutex fingerprint_mutex;
  std::string fingerprint;
  std::mutex mutex;  // Guards all below.
  ThreadTeam team;
  GraphSurvey survey;
  std::unique_ptr<AttentionHook> hook;  // Null during the survey.
  std::unique_ptr<Context> context;
  std::stop_token stop;
  bool survey_failed = false;
};

}  // namespace kvsift

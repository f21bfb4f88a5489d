#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kvsift/eval.h"

namespace kvsift {

inline constexpr std::string_view kNoDocument = "no document";

/// How one question went, or one figure of a prediction.
struct Outcome {
  std::string task;
  std::string metric;
  double value;  // From 0 to 1; or in nats per token, for "perplexity" and "kl".
  std::string answer = {};
  std::optional<double> rouge_l = {};

  bool is_in_nats() const { return task == "perplexity" || task == "kl"; }
};

/// What a cache held after compression.
struct Usage {
  size_t tokens = 0;
  size_t bytes = 0;
  size_t full_bytes = 0;
  double removed = 0;
  size_t chunk = 0;
  bool saw_question = false;
  Drafts drafts = {};     // Of its answers.
  size_t peak_bytes = 0;  // While it read and answered. 0 in a trial from before peaks were recorded.
};

/// One set-up on one sample.
struct Trial {
  std::string sample;
  EvalSetup setup;
  Usage usage = {};
  bool is_truncated = false;
  std::vector<Outcome> outcomes = {};
};

}  // namespace kvsift

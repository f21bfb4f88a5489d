#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/eval.h"

namespace kvsift {

/// Set exactly one of `kv_memory` and `quality`.
struct TuneOptions {
  std::optional<size_t> kv_memory;   ///< Finds the method that answers best within these bytes.
  std::optional<double> quality;     ///< Finds the least peak that keeps this share of the full cache's score.
  std::vector<std::string> methods;  ///< Empty takes a short list of good ones.
  size_t samples = 6;                ///< Each has four questions.
  size_t length = 0;                 ///< Tokens in a sample. 0 takes the text's, as far as the context allows.
  uint32_t seed = 1;
  PromptOptions prompt;

  /// Throws InputError for any fault that shows without a model.
  void Validate() const;
};

struct Tuning {
  EvalRow choice;     ///< Its method is "none" if nothing else reaches the quality.
  double quality;     ///< The choice's score over the full cache's.
  bool by_rouge_l;    ///< The full cache failed most questions, so quality is agreement with its answers.
  EvalReport report;  ///< All that was tried.

  /// For a shell.
  std::string Flags() const;
};

/// Plants facts in the user's text, asks for them, and picks the settings that meet the target. Throws InputError.
Tuning Tune(const Model& model, std::string_view text, const TuneOptions& options, const Observer& observer = {});

}  // namespace kvsift

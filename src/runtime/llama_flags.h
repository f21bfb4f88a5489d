#pragma once
#include <memory>
#include <string>

#include "kvsift/model.h"
#include "llama.h"

struct common_params;

namespace kvsift {

/// ModelOptions::llama_flags, as llama.cpp's own code reads them. What it gives may point into it.
class LlamaFlags {
 public:
  /// Throws InputError.
  explicit LlamaFlags(const ModelOptions& options);

  llama_model_params ForModel() const;
  llama_context_params ForContext() const;
  /// What follows the model's fingerprint; empty unless they change its results.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::shared_ptr<common_params> params_;
  std::string fingerprint_;
};

}  // namespace kvsift

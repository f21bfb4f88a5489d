#pragma once
#include <span>
#include <string>

#include "llama.h"
#include "methods/signals.h"
#include "runtime/lora.h"

namespace kvsift {

/// Applies changes of low rank to a context's weights for as long as it lives.
class ScopedAdapter {
 public:
  /// Throws InputError if they do not fit the model.
  ScopedAdapter(llama_model& model, llama_context& context, const Loras& lasting, const std::string& architecture,
                std::span<const LowRankChange> changes);
  ScopedAdapter(const ScopedAdapter&) = delete;
  ScopedAdapter& operator=(const ScopedAdapter&) = delete;
  ~ScopedAdapter();

 private:
  llama_context* context_;
  const Loras* lasting_;
  llama_adapter_lora* adapter_;
};

}  // namespace kvsift

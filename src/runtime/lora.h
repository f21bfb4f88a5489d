#pragma once
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "kvsift/model.h"
#include "llama-cpp.h"
#include "runtime/fingerprint.h"

namespace kvsift {

/// The LoRA adapters that a model was loaded with. The model must outlive them.
class Loras {
 public:
  /// Throws InputError.
  Loras(llama_model& model, std::span<const LoraAdapter> adapters);

  /// Makes them the context's at their `scales`, with `extra` if that is not null.
  void Apply(llama_context& context, llama_adapter_lora* extra = nullptr) const;
  /// What follows the model's own fingerprint; empty if there are none.
  std::string Fingerprint(Coverage coverage, std::span<const float> with_scales) const;

  std::vector<float> scales;

 private:
  std::deque<Fingerprinter> fingerprinters_;
  std::vector<std::string> alphas_;
  std::vector<llama_adapter_lora_ptr> loaded_;
};

}  // namespace kvsift

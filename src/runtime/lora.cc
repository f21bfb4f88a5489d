#include "runtime/lora.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/backend.h"
#include "runtime/weights.h"

namespace kvsift {

Loras::Loras(llama_model& model, std::span<const LoraAdapter> adapters) {
  for (const LoraAdapter& adapter : adapters) {
    const std::string name = Cat("the adapter ", Quote(adapter.path));
    if (!std::isfinite(adapter.scale)) throw InputError(Cat(name, " needs a finite scale."));
    RequireGguf(adapter.path, "adapter");
    TakeLoggedError();
    const auto& loaded = loaded_.emplace_back(llama_adapter_lora_init(&model, adapter.path.c_str()));
    if (!loaded) throw InputError(Cat(name, " is damaged, or is for another model (", TakeLoggedError(), ")."));
    if (llama_adapter_get_alora_n_invocation_tokens(loaded.get()) > 0)
      throw InputError(Cat(name, " is an activated LoRA, which starts within a prompt. kvsift takes only plain ones."));
    std::array<char, 64> alpha{};
    llama_adapter_meta_val_str(loaded.get(), "adapter.lora.alpha", alpha.data(), alpha.size());
    fingerprinters_.emplace_back(adapter.path).Get(Coverage::kWhole);
    alphas_.emplace_back(alpha.data());
    scales.push_back(adapter.scale);
  }
}

void Loras::Apply(llama_context& context, llama_adapter_lora* extra) const {
  std::vector<llama_adapter_lora*> adapters(loaded_.size());
  std::ranges::transform(loaded_, adapters.begin(), [](const auto& adapter) { return adapter.get(); });
  std::vector<float> all = scales;
  if (extra != nullptr) {
    adapters.push_back(extra);
    all.push_back(1);
  }
  llama_set_adapters_lora(&context, adapters.data(), adapters.size(), all.data());
}

std::string Loras::Fingerprint(Coverage coverage, std::span<const float> with_scales) const {
  std::string all;
  for (size_t i = 0; i < loaded_.size(); ++i)
    all += Cat(fingerprinters_[i].Get(coverage), ' ', alphas_[i], ' ', with_scales[i], ';');
  return all.empty() ? "" : "+lora-" + QuickDigest(all).substr(0, 16);
}

}  // namespace kvsift

#pragma once
#include <algorithm>
#include <utility>

#include "cache/layer_store.h"

namespace kvsift {

/// A store of any kind, for a layer that sees only a window of the newest tokens. Its heads are all equally long.
template <typename Store>
class SlidingStore final : public Store {
 public:
  using Store::Store;

  std::unique_ptr<LayerStore> Fork() const override { return std::make_unique<SlidingStore>(*this); }
  void Commit(size_t tentative) override {
    this->DropOldest(SaturatingSub(this->size(0), window() + tentative) / kPageEntries);
  }
  void DropNewest(size_t entries) override { Store::DropNewest(std::min(entries, this->size(0))); }
  size_t RetractLimit(size_t tokens) const override {
    return tokens == this->size(0) ? 0 : tokens - this->size(0) + window();
  }

  void Load(const SectionReader& in, size_t layer, size_t tokens) override {
    Store::Load(in, layer, tokens);
    for (size_t head = 0; head < this->shape().kv_heads; ++head) {
      RequireSound(
          this->size(head) == this->size(0) && this->size(0) >= std::min(tokens, window()) && this->IsPlain(head),
          "a window's length");
    }
  }

 private:
  size_t window() const { return this->shape().window; }
};

/// A `Store`, which slides if its layer does.
template <typename Store, typename... Arguments>
std::unique_ptr<LayerStore> MakeStore(LayerForm form, const Arguments&... arguments) {
  if (form.shape.window > 0) return std::make_unique<SlidingStore<Store>>(std::move(form), arguments...);
  return std::make_unique<Store>(std::move(form), arguments...);
}

}  // namespace kvsift

#include "runtime/recurrent_layers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "ggml-cpp.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {
namespace {

class TensorCopies final : public RecurrentState {
 public:
  TensorCopies(std::span<ggml_tensor* const> originals, PagePool::Lease lease) : lease_(std::move(lease)) {
    for (const ggml_tensor* original : originals) {
      ggml_context_ptr& context = contexts_[ggml_backend_buffer_get_type(original->buffer)];
      if (!context) context.reset(ggml_init({originals.size() * ggml_tensor_overhead(), nullptr, true}));
      tensors.push_back(ggml_dup_tensor(context.get(), original));
      if (!ggml_backend_buffer_is_host(original->buffer)) device_bytes_ += ggml_nbytes(original);
    }
    for (const auto& [memory, context] : contexts_) {
      if (!buffers_.emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), memory)))
        throw MemoryError("too little memory for the model's recurrent state.");
      ggml_backend_buffer_clear(buffers_.back().get(), 0);
    }
  }

  size_t device_bytes() const override { return device_bytes_; }

  void Save(const ByteWriter& out) const override {
    for (const ggml_tensor* tensor : tensors) out.Array(Fetch(*tensor));
  }

  void Load(ByteReader& in) override {
    for (ggml_tensor* tensor : tensors) {
      const std::vector<float> values = in.Array<float>("a recurrent state's size");
      RequireSound(std::ssize(values) == ggml_nelements(tensor), "a recurrent state's size");
      RequireSound(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }), "a recurrent state");
      ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
    }
  }

  std::vector<ggml_tensor*> tensors;
  uint64_t pass = 0;  // That which wrote them, or 0.

 private:
  PagePool::Lease lease_;
  std::map<ggml_backend_buffer_type_t, ggml_context_ptr> contexts_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  size_t device_bytes_ = 0;
};

}  // namespace

size_t RecurrentLayers::bytes() const {
  size_t total = 0;
  for (const ggml_tensor* tensor : tensors_) total += ggml_nbytes(tensor);
  return total;
}

std::shared_ptr<RecurrentState> RecurrentLayers::Make(const std::shared_ptr<PagePool>& pool) const {
  return std::make_shared<TensorCopies>(tensors_, PagePool::Charge(pool, bytes()));
}

void RecurrentLayers::Enter(const RecurrentState* state) {
  const auto* copies = static_cast<const TensorCopies*>(state);
  const uint64_t present = std::exchange(present_, 0);
  if (copies != nullptr && present != 0 && copies->pass == present) return;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (copies == nullptr) {
      ggml_backend_tensor_memset(tensors_[i], 0, 0, ggml_nbytes(tensors_[i]));
    } else {
      ggml_backend_tensor_copy(copies->tensors[i], tensors_[i]);
    }
  }
}

void RecurrentLayers::Leave(RecurrentState* state) {
  if (state == nullptr) return;
  auto& copies = static_cast<TensorCopies&>(*state);
  for (size_t i = 0; i < tensors_.size(); ++i) ggml_backend_tensor_copy(tensors_[i], copies.tensors[i]);
  copies.pass = present_ = ++passes_;
}

}  // namespace kvsift

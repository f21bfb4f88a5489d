#include "runtime/recurrent_layers.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <utility>

#include "runtime/gpu/gpu_graph.h"

namespace kvsift {
namespace {

class TensorCopies final : public RecurrentState {
 public:
  TensorCopies(std::span<const RecurrentShape::Part> parts, const std::shared_ptr<PagePool>& pool) {
    std::map<Gpu*, size_t> bytes;
    for (const auto& [floats, memory, gpu] : parts) {
      bytes[gpu] += floats * sizeof(float);
      ggml_context_ptr& context = contexts_[memory];
      if (!context) context.reset(ggml_init({parts.size() * ggml_tensor_overhead(), nullptr, true}));
      tensors.push_back(ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, floats));
      if (ggml_backend_buft_is_host(memory)) host_bytes_ += ggml_nbytes(tensors.back());
    }
    for (const auto [gpu, own] : bytes)
      leases_.push_back(gpu != nullptr ? gpu->Charge(own, pool) : PagePool::Charge(pool, own));
    for (const auto& [memory, context] : contexts_) {
      if (!buffers_.emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), memory)))
        throw MemoryError("too little memory for the model's recurrent state.");
      ggml_backend_buffer_clear(buffers_.back().get(), 0);
    }
  }

  size_t host_bytes() const override { return host_bytes_; }

  void Save(SectionWriter& out) const override {
    for (size_t index = 0; const ggml_tensor* tensor : tensors) out.Array(Cat("recurrent.", index++), Fetch(*tensor));
  }

  void Load(const SectionReader& in) override {
    for (size_t index = 0; ggml_tensor* tensor : tensors) {
      const std::vector<float> values = in.Array<float>(Cat("recurrent.", index++), ggml_nelements(tensor));
      RequireSound(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }), "a recurrent state");
      ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
    }
  }

  std::vector<ggml_tensor*> tensors;
  uint64_t version = 0;  // No other state has had it, unless it is 0.

 private:
  std::vector<PagePool::Lease> leases_;
  std::map<ggml_backend_buffer_type_t, ggml_context_ptr> contexts_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  size_t host_bytes_ = 0;
};

}  // namespace

RecurrentShape::RecurrentShape(std::span<ggml_tensor* const> tensors,
                               const std::function<Gpu*(const ggml_tensor&)>& gpu_of) {
  for (const ggml_tensor* tensor : tensors)
    parts_.push_back({tensor->ne[0], ggml_backend_buffer_get_type(tensor->buffer), gpu_of(*tensor)});
}

size_t RecurrentShape::bytes() const {
  size_t total = 0;
  for (const Part& part : parts_) total += part.floats * sizeof(float);
  return total;
}

std::shared_ptr<RecurrentState> RecurrentShape::Make(const std::shared_ptr<PagePool>& pool) const {
  return std::make_shared<TensorCopies>(parts_, pool);
}

RecurrentLayers::RecurrentLayers(std::span<ggml_tensor* const> tensors, size_t sequences)
    : views_(ggml_init({tensors.size() * sequences * ggml_tensor_overhead(), nullptr, true})), rows_(sequences) {
  for (size_t row = 0; row < sequences; ++row) {
    for (ggml_tensor* tensor : tensors) {
      rows_[row].tensors.push_back(ggml_view_1d(views_.get(), tensor, tensor->ne[0], row * tensor->nb[1]));
      ggml_backend_view_init(rows_[row].tensors.back());
    }
  }
}

void RecurrentLayers::Copy(const ggml_tensor& from, ggml_tensor& to) {
  if (ggml_backend_buffer_is_host(to.buffer)) return ggml_backend_tensor_copy(&from, &to);
  ggml_backend_buffer_type_t memory = ggml_backend_buffer_get_type(to.buffer);
  ggml_backend_ptr& stream = streams_[memory];
  if (!stream) stream.reset(ggml_backend_dev_init(ggml_backend_buft_get_device(memory), nullptr));
  if (!stream) return ggml_backend_tensor_copy(&from, &to);
  ggml_backend_tensor_copy_async(stream.get(), stream.get(), &from, &to);
  has_queued_ = true;
}

void RecurrentLayers::Await() {
  if (!std::exchange(has_queued_, false)) return;
  for (const auto& [memory, stream] : streams_) {
    if (stream) ggml_backend_synchronize(stream.get());
  }
}

void RecurrentLayers::Enter(size_t sequence, const RecurrentState* state) {
  const auto* copies = static_cast<const TensorCopies*>(state);
  Row& row = rows_[sequence];
  const uint64_t present = std::exchange(row.version, 0);
  if (copies != nullptr && present != 0 && copies->version == present) return;
  for (size_t i = 0; i < row.tensors.size(); ++i) {
    if (copies == nullptr) {
      ggml_backend_tensor_memset(row.tensors[i], 0, 0, ggml_nbytes(row.tensors[i]));
    } else {
      Copy(*copies->tensors[i], *row.tensors[i]);
    }
  }
}

void RecurrentLayers::Leave(size_t sequence, RecurrentState* state) {
  if (state == nullptr) return;
  static std::atomic<uint64_t> versions = 0;
  auto& copies = static_cast<TensorCopies&>(*state);
  Row& row = rows_[sequence];
  for (size_t i = 0; i < row.tensors.size(); ++i) Copy(*row.tensors[i], *copies.tensors[i]);
  copies.version = row.version = ++versions;
}

}  // namespace kvsift

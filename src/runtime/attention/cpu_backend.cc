#include <cstring>

#include "ggml-cpp.h"
#include "runtime/attention/attention_backend.h"
#include "runtime/attention/nodes.h"

namespace kvsift {
namespace {

class CpuBackend final : public AttentionBackend {
 public:
  explicit CpuBackend(AttentionSite at) : AttentionBackend(std::move(at)) {
    if (!site.borrows) operations_ += site.graph.shape.is_latent ? 1 : 2;
  }

  void TakeStore(EntryPart part, ggml_tensor& node) override {
    Become(part == EntryPart::kKey ? *store_keys_ : *store_values_, node);
  }

  bool TakeAttention(ggml_tensor& node) override {
    if (ggml_backend_buffer_is_host(node.buffer)) Become(*attend_, node);
    return false;
  }

 private:
  static void Become(const ggml_tensor& prototype, ggml_tensor& node) {
    node.op = GGML_OP_CUSTOM;
    std::memcpy(node.op_params, prototype.op_params, sizeof node.op_params);
  }

  /// The layout of a custom node's parameters is private to ggml, so ggml writes them and Become copies them.
  template <void (CpuBackend::*kOperation)(const ggml_tensor&, Worker)>
  const ggml_tensor* Prototype() {
    const ggml_custom_op_t call = [](ggml_tensor* node, int thread, int threads, void* self) {
      (static_cast<CpuBackend*>(self)->*kOperation)(*node, {static_cast<size_t>(thread), static_cast<size_t>(threads)});
    };
    return ggml_custom_4d(prototypes_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, call, GGML_N_TASKS_MAX, this);
  }

  void StoreKeys(const ggml_tensor& node, Worker worker) {
    if (Enter(node.src[0]->ne[1], worker.index))
      site.group.paged.WriteKeys(site.layer, StoredRows(*node.src[0], site.graph.shape.key_size), worker);
  }

  void StoreValues(const ggml_tensor& node, Worker worker) {
    if (Enter(node.src[0]->ne[1], worker.index))
      site.group.paged.WriteValues(site.layer, StoredRows(*node.src[0], site.graph.shape.value_size), worker);
  }

  void Attend(const ggml_tensor& node, Worker worker) {
    if (!Enter(QueryTokens(*node.src[0]), worker.index)) return;
    const Rows<const float> queries = QueryRows(*node.src[0], node.src[0]->data);
    site.group.paged.Attend(site.index, queries, OutputRows(node, node.data), worker);
    if (site.full_step) site.full.Attend(*site.full_step, queries, OutputRows(node, node.data), worker);
  }

  ggml_context_ptr prototypes_{ggml_init({3 * ggml_tensor_overhead(), nullptr, true})};
  const ggml_tensor* store_keys_ = Prototype<&CpuBackend::StoreKeys>();
  const ggml_tensor* store_values_ = Prototype<&CpuBackend::StoreValues>();
  const ggml_tensor* attend_ = Prototype<&CpuBackend::Attend>();
};

}  // namespace

std::unique_ptr<AttentionBackend> MakeCpuBackend(AttentionSite site) {
  return std::make_unique<CpuBackend>(std::move(site));
}

}  // namespace kvsift

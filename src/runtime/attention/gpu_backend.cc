#include "runtime/attention/attention_backend.h"
#include "runtime/attention/nodes.h"
#include "runtime/gpu/gpu_attention.h"
#include "runtime/gpu/gpu_graph.h"

namespace kvsift {
namespace {

class GpuBackend final : public AttentionBackend {
 public:
  GpuBackend(AttentionSite at, const ThreadTeam& team) : AttentionBackend(std::move(at)), team_(team) {}

  bool TakeAttention(ggml_tensor& node) override {
    if (ggml_backend_buffer_is_host(node.buffer)) return false;
    Skip(node);
    return true;
  }

  void Finish(const ggml_tensor& node) override {
    const ggml_tensor& queries = *node.src[0];
    PagedAttention& paged = site.group.paged;
    if (!Enter(QueryTokens(queries), 0)) return;
    if (paged.RecordsQueries(site.layer))
      paged.RecordQueries(site.layer, QueryRows(queries, Fetch(queries).data()), {0, 1});
    AttendOnGpu({site.layer, node, *site.graph.keys, *site.graph.values, site.borrows}, site.group.items, paged);
    if (site.full_step && site.full.Fetch(*site.full_step)) AttendOnHost(*site.full_step, node);
  }

  void Wipe() const override {
    for (const BatchItem& item : site.group.items) {
      for (LayerStore* store : item.cache->StoresOf(site.layer)) {
        if (store != nullptr && !site.borrows) WipeNewest(*store, item.tokens);
      }
    }
  }

 private:
  /// Segments are on the host's side of the bus, so the queries come to them.
  void AttendOnHost(size_t step, const ggml_tensor& node) const {
    const std::vector<float> queries = Fetch(*node.src[0]);
    std::vector<float> output = Fetch(node);
    team_.Together([&](size_t thread, size_t threads) {
      site.full.Attend(step, QueryRows(*node.src[0], queries.data()), OutputRows(node, output.data()),
                       {thread, threads});
    });
    ggml_tensor writable = node;
    ggml_backend_tensor_set(&writable, output.data(), 0, ggml_nbytes(&node));
  }

  const ThreadTeam& team_;
};

}  // namespace

std::unique_ptr<AttentionBackend> MakeGpuBackend(AttentionSite site, const ThreadTeam& team) {
  return std::make_unique<GpuBackend>(std::move(site), team);
}

}  // namespace kvsift

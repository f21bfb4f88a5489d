#include "kernels/entries.h"
#include "runtime/attention/attention_backend.h"
#include "runtime/attention/nodes.h"
#include "runtime/gpu/gpu_pass.h"
#include "runtime/gpu/resident_attention.h"

namespace kvsift {
namespace {

class GpuBackend final : public AttentionBackend {
 public:
  GpuBackend(AttentionSite at, GpuPass& pass, const ThreadTeam& team)
      : AttentionBackend(std::move(at)), gpu_(static_cast<Gpu&>(*site.graph.shape.device)), pass_(pass), team_(team) {
    if (!site.borrows) operations_ += site.graph.shape.is_latent ? 1 : 2;
  }

  void TakeStore(EntryPart part, ggml_tensor& node) override {
    const ggml_tensor& added = *node.src[0];
    if (added.type != GGML_TYPE_F32 || !Enter(added.ne[1], 0)) return;
    pass_.Replace(node, gpu_, [this, part, &added](GpuWork& work) {
      AppendResident(work, site, part, added);
      if (!site.full_step) return;
      if (const StagedAttention* staged = pass_.staged(gpu_)) staged->Stash(work, part, added);
      AppendToHostTails(work.graph, part, added);
    });
  }

  bool TakeAttention(ggml_tensor& node) override {
    if (ggml_backend_buffer_is_host(node.buffer) || !Enter(QueryTokens(*node.src[0]), 0)) return false;
    pass_.Replace(node, gpu_, [this, &node](GpuWork& work) {
      if (site.group.paged.RecordsQueries(site.layer)) RecordQueries(work.graph, *node.src[0]);
      AttendResident(work, site, node);
      if (StagedAttention* staged = site.full_step ? pass_.staged(gpu_) : nullptr) staged->Attend(work, site, node);
    });
    return site.full_step && pass_.attends_on_host();
  }

  void Finish(const ggml_tensor& node) override {
    const std::vector<float> queries = Fetch(*node.src[0]);
    std::vector<float> output = Fetch(node);
    team_.Together([&](size_t thread, size_t threads) {
      site.full.Attend(site.full_step.value_or(0), QueryRows(*node.src[0], queries.data()),
                       OutputRows(node, output.data()), {thread, threads});
    });
    ggml_tensor writable = node;
    ggml_backend_tensor_set(&writable, output.data(), 0, ggml_nbytes(&node));
  }

  void Wipe() const override {
    for (const BatchItem& item : site.group.items) {
      for (LayerStore* store : item.cache->StoresOf(site.layer)) {
        if (store != nullptr && !site.borrows) WipeNewest(*store, item.tokens);
      }
    }
  }

 private:
  void RecordQueries(GpuGraph& graph, const ggml_tensor& queries) const {
    // Where the tokens lie one after another, those before the first that a ring holds are left out.
    const BatchItem& first = site.group.items[0];
    const size_t unwanted =
        SaturatingSub(first.tokens, std::max<size_t>(first.cache->heads().signals().queries.recorded(), 1));
    const size_t offset = queries.nb[1] > queries.nb[2] ? unwanted * queries.nb[1] : 0;
    const size_t bytes = ggml_nbytes(&queries) - offset;
    graph.Download(graph.Part(queries, {bytes / sizeof(float), 1, 1, 1}, {bytes, bytes, bytes}, offset),
                   [this, &queries, offset](std::span<const float> values) {
                     std::vector<float> all(offset / sizeof(float));
                     all.insert(all.end(), values.begin(), values.end());
                     site.group.paged.RecordQueries(site.layer, QueryRows(queries, all.data()), {0, 1});
                   });
  }

  /// For the tails that no slot brings their entries to.
  void AppendToHostTails(GpuGraph& graph, EntryPart part, const ggml_tensor& added) const {
    const LayerShape& shape = site.graph.shape;
    const size_t channels = part == EntryPart::kKey ? shape.key_size : shape.value_size;
    const size_t stride = added.nb[1] / sizeof(float);
    for (size_t end = 0; const BatchItem& item : site.group.items) {
      const size_t first = std::exchange(end, end + item.tokens);
      const LayerStore* tail = item.cache->StoresOf(site.layer)[1];
      if (tail == nullptr || !tail->is_on_host() || (item.attends_to_full && !pass_.attends_on_host())) continue;
      const size_t floats = (item.tokens - 1) * stride + shape.kv_heads * channels;
      const size_t bytes = floats * sizeof(float);
      graph.Download(graph.Part(added, {floats, 1, 1, 1}, {bytes, bytes, bytes}, first * added.nb[1]),
                     [=, tokens = item.tokens](std::span<const float> rows) {
                       for (size_t index = 0; index < tail->shape().kv_heads; ++index) {
                         const PagedHead head = tail->Pages(index);
                         for (size_t token = 0; token < tokens; ++token) {
                           (part == EntryPart::kKey ? WriteKey : WriteValue)(head, head.size - tokens + token,
                                                                             &rows[token * stride + index * channels]);
                         }
                       }
                     });
    }
  }

  Gpu& gpu_;
  GpuPass& pass_;
  const ThreadTeam& team_;
};

}  // namespace

std::unique_ptr<AttentionBackend> MakeGpuBackend(AttentionSite site, GpuPass& pass, const ThreadTeam& team) {
  return std::make_unique<GpuBackend>(std::move(site), pass, team);
}

}  // namespace kvsift

#pragma once
#include <map>
#include <stop_token>

#include "runtime/attention/attention_backend.h"
#include "runtime/gpu/gpu_choice.h"
#include "runtime/gpu/staged_head.h"

namespace kvsift {

/// One pass's attention, on one GPU, to the full caches that are on the host. Flash attention gives no state to merge,
/// so each head is sent whole. The pass's own entries join it there, and come back for the tails.
class StagedAttention {
 public:
  /// Throws MemoryError. The Gpu's mutex is not held.
  StagedAttention(Gpu& gpu, std::span<const BatchItem> items, size_t first_layer, const ThreadTeam& team,
                  std::stop_token stop);
  StagedAttention(const StagedAttention&) = delete;
  StagedAttention& operator=(const StagedAttention&) = delete;
  ~StagedAttention();

  /// Keeps what llama.cpp would store until the layer's attention.
  void Stash(GpuWork& work, EntryPart part, const ggml_tensor& added) const;
  /// In place of llama.cpp's `node`.
  void Attend(GpuWork& work, const AttentionSite& site, const ggml_tensor& node);
  /// At the end of each graph.
  void Finish(GpuWork& work);
  /// After a pass that succeeded.
  void Commit();

 private:
  void FindCopies(std::span<const BatchItem> items);
  void CountDiskReads(std::span<const BatchItem> items) const;
  /// [all heads' channels, token].
  ggml_tensor* Stashed(GpuGraph& graph, EntryPart part, size_t channels) const;
  void AttendToHead(GpuWork& work, const ggml_tensor& node, const StagedHead& head);
  void Choose(GpuWork& work, GpuAttention& attention, const HeadsOnGpu& rows, const StagedHead& head, size_t member);

  Gpu& gpu_;
  const ThreadTeam& team_;
  std::stop_token stop_;
  std::vector<StagedGroup> groups_;
  std::vector<std::vector<PieceCopy>> copies_;  // By group.
  std::vector<PagePool::Lease> leases_;
  std::shared_ptr<Staging> staging_;
  ggml_backend_buffer_ptr stash_;
  size_t tokens_ = 0;
  size_t heads_sent_ = 0;
  std::map<const BatchItem*, ChoiceTerms> terms_;  // In the graph that is being built.
};

}  // namespace kvsift

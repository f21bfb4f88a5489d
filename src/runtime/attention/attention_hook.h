#pragma once
#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/attention/attention_backend.h"
#include "runtime/gpu/gpu_pass.h"

namespace kvsift {

/// Takes over attention. llama.cpp's evaluation callback shows every node before the graph runs, and the hook hands
/// each layer's cache stores and its attention to a backend.
class AttentionHook {
 public:
  AttentionHook(const GraphSurvey& survey, const ThreadTeam& team);
  AttentionHook(const AttentionHook&) = delete;
  AttentionHook& operator=(const AttentionHook&) = delete;

  /// Prepares one forward pass. End must follow, even if it throws.
  void Begin(std::span<const BatchItem> items, const std::stop_token& stop);
  /// What llama.cpp's graphs for GPUs must go to meanwhile.
  const GpuTap::Handler& gpu_handler() const { return gpus_.handler(); }
  /// Returns what makes the pass's results void, if anything.
  std::exception_ptr End(bool has_failed);
  /// Returns whether Inspect must see the node once it has run, which splits the graph there.
  /// Throws UnsupportedModel for a use of llama.cpp's memory that the survey's pass did not have.
  bool Visit(ggml_tensor& node);
  void Inspect(const ggml_tensor& node);
  /// For a pass that cannot run whole, so that it does not wait for the disk.
  void Abandon() { full_.Abandon(); }
  /// What a thread has waited for the disk, on average, since the last call.
  double TakeWaitedSeconds() { return full_.TakeWaitedSeconds() / static_cast<double>(team_.size()); }
  void Commit() { writers_.paged.Commit(); }
  /// After a pass whose numbers were not finite.
  void Wipe() const;

 private:
  /// The attentions that read one layer's entries, in the graph's order.
  struct Readers {
    std::vector<AttentionBackend*> all;
    size_t visited = 0;
  };

  void AddStores(const GraphLayer& graph, AttentionBackend& writer);
  bool VisitAttention(ggml_tensor& node);
  void ReadOwnStates(ggml_tensor& rows) const;

  const ThreadTeam& team_;
  AttentionGroup writers_;
  AttentionGroup borrowers_;
  std::vector<FullAttention::Step> full_steps_;
  FullAttention full_;
  GpuPass gpus_;
  bool borrowers_skip_tokens_;
  std::vector<std::unique_ptr<AttentionBackend>> backends_;
  std::unordered_map<const ggml_tensor*, std::pair<AttentionBackend*, EntryPart>> stores_;  // By the tensor written.
  std::unordered_map<const ggml_tensor*, Readers> by_keys_;
  std::unordered_map<std::string_view, size_t> by_value_weights_;  // By name.
  std::unordered_set<const ggml_tensor*> states_;
  AttentionBackend* paused_at_ = nullptr;
  size_t inputs_recorded_ = 0;
};

}  // namespace kvsift

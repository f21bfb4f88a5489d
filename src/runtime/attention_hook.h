#pragma once
#include <cstddef>
#include <deque>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cache/sparse/sparse_pass.h"
#include "cache/spill/exact_pass.h"
#include "ggml-cpp.h"
#include "runtime/graph_survey.h"
#include "runtime/thread_team.h"

namespace kvsift {

/// Takes over attention. llama.cpp's evaluation callback shows every node before the graph runs. On the CPU, the hook
/// turns each layer's cache stores and its attention into custom operations on kvsift's cache. So the graph runs in one
/// piece, on ggml's threads, and keys and values arrive as f32 and never enter llama.cpp's cache. A GPU has no custom
/// operations: there the graph pauses at each attention, for one of kvsift's own.
class AttentionHook {
 public:
  AttentionHook(const GraphSurvey& survey, const ThreadTeam& team);
  AttentionHook(const AttentionHook&) = delete;
  AttentionHook& operator=(const AttentionHook&) = delete;

  /// Prepares one forward pass. End must follow, even if it throws.
  void Begin(std::span<const PassShare> shares);
  /// Returns what went wrong on the disk, if anything.
  std::exception_ptr End();
  /// Returns whether Inspect must see the node once it has run, which splits the graph there.
  /// Throws UnsupportedModel for a use of llama.cpp's memory that the survey's pass did not have.
  bool Visit(ggml_tensor& node);
  void Inspect(const ggml_tensor& node);
  /// Whether every operation ran once since Begin. If not, the pass's results are void.
  bool RanWhole() const;
  /// For a pass that cannot run whole, so that it does not wait for the disk.
  void Abandon() {
    if (exact_.is_active()) exact_.Abandon();
  }
  void Commit() { writers_.pass.Commit(); }
  /// After a pass whose numbers were not finite.
  void Wipe() const;

 private:
  /// Either the attentions that write a layer of the cache, or those that borrow one.
  struct Group {
    CachePass pass;
    std::vector<PassShare> shares;
    size_t tokens = 0;
    size_t attentions = 0;
  };

  struct Attention {
    AttentionHook* hook;
    Group* group;
    size_t index;  // In its group.
    size_t layer;  // In the cache.
    bool borrows;
    GraphLayer graph;
    const ggml_tensor* prototype = nullptr;  // A custom node whose `op_params` call Attend for it.
    std::optional<size_t> exact_step = {};   // Unset if its layer never spills.
  };

  /// The attentions that read one layer's entries, in the graph's order.
  struct Readers {
    std::vector<const Attention*> all;
    size_t visited = 0;
  };

  const ggml_tensor* Prototype(Attention& attention, ggml_custom_op_t function);
  bool VisitAttention(ggml_tensor& node);
  void AttendExactlyOnHost(size_t step, const ggml_tensor& node);
  void ReadOwnStates(ggml_tensor& rows) const;
  static const Attention* Enter(void* data, int64_t tokens, int thread);
  static void StoreKeys(ggml_tensor* node, int thread, int threads, void* data);
  static void StoreValues(ggml_tensor* node, int thread, int threads, void* data);
  static void Attend(ggml_tensor* node, int thread, int threads, void* data);

  const ThreadTeam& team_;
  ggml_context_ptr prototypes_;
  Group writers_;
  Group borrowers_;
  std::vector<ExactPass::Step> exact_steps_;
  ExactPass exact_;
  SparsePass sparse_;
  bool borrowers_skip_tokens_;
  std::deque<Attention> attentions_;
  std::unordered_map<const ggml_tensor*, const ggml_tensor*> stores_;  // Prototypes, by the cache tensor written.
  std::unordered_map<const ggml_tensor*, Readers> by_keys_;
  std::unordered_map<const ggml_tensor*, size_t> by_value_weights_;
  std::unordered_set<const ggml_tensor*> states_;
  const Attention* paused_at_ = nullptr;
  size_t operations_run_ = 0;
  size_t inputs_recorded_ = 0;
};

}  // namespace kvsift

#pragma once
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cache/attention/full_attention.h"
#include "cache/attention/paged_attention.h"
#include "runtime/graph_survey.h"
#include "runtime/thread_team.h"

namespace kvsift {

class GpuPass;

/// A pass's items, as the attentions see them that write a layer of the cache; or as those do that borrow one.
struct AttentionGroup {
  PagedAttention paged;
  std::vector<BatchItem> items;
  size_t tokens = 0;
  size_t attentions = 0;
};

/// One attention of the model's graph.
struct AttentionSite {
  AttentionGroup& group;
  FullAttention& full;
  size_t index;  // In its group.
  size_t layer;  // In the cache.
  bool borrows;
  GraphLayer graph;
  std::optional<size_t> full_step = {};  // Unset if its layer slides.
};

/// Does one site's work where its layer lives: appends the new entries, and attends to all of them.
class AttentionBackend {
 public:
  explicit AttentionBackend(AttentionSite at) : site(std::move(at)) {}
  AttentionBackend(const AttentionBackend&) = delete;
  AttentionBackend& operator=(const AttentionBackend&) = delete;
  virtual ~AttentionBackend() = default;

  /// Each is shown a node of llama.cpp's before the graph runs, and may replace it.
  virtual void TakeStore(EntryPart /*part*/, ggml_tensor& /*node*/) {}
  /// Returns whether the graph must pause after the node, for Finish.
  virtual bool TakeAttention(ggml_tensor& node) = 0;
  virtual void Finish(const ggml_tensor& /*node*/) {}
  /// After a pass whose numbers were not finite.
  virtual void Wipe() const {}

  /// Whether all of its work has run once since the last call.
  bool TakeVerdict() { return std::exchange(operations_run_, 0) == operations_; }

  const AttentionSite site;

 protected:
  /// Counts an operation, unless its node is not for the tokens that the cache has room for.
  bool Enter(int64_t tokens, size_t thread);

  size_t operations_ = 1;

 private:
  size_t operations_run_ = 0;
};

/// Turns the nodes into custom operations, so the graph runs in one piece on ggml's threads. Keys and values arrive as
/// f32, and never enter llama.cpp's cache.
std::unique_ptr<AttentionBackend> MakeCpuBackend(AttentionSite site);
/// A GPU has no custom operations, so there the pass replaces the nodes with others of ggml's.
std::unique_ptr<AttentionBackend> MakeGpuBackend(AttentionSite site, GpuPass& pass, const ThreadTeam& team);

inline bool AttentionBackend::Enter(int64_t tokens, size_t thread) {
  if (std::cmp_not_equal(tokens, site.group.tokens)) {
    site.full.Abandon();
    return false;
  }
  if (thread == 0) ++operations_run_;
  return true;
}

}  // namespace kvsift

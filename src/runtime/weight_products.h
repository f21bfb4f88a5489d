#pragma once
#include <map>
#include <tuple>
#include <vector>

#include "runtime/thread_team.h"
#include "runtime/token_role.h"

namespace kvsift {

/// Has ggml's CPU backend multiply a token by the weights in the same way, whatever the size of its batch.
///
/// For many types of weights ggml has two paths, which round differently: a *narrow* one for single tokens, and a
/// *wide* one for batches. A product that would take the wrong one for its tokens' role is run in another shape.
/// Not for concurrent use.
class WeightProducts {
 public:
  WeightProducts(const ThreadTeam& team, size_t vocabulary) : team_(team), vocabulary_(vocabulary) {}

  /// Is shown each node of a pass, before any other use.
  void Survey(const ggml_tensor& node);
  /// Whether prompts take the wide path. If not, generated tokens get the very entries that a prompt's would.
  bool roles_differ() const;

  /// Whether the node is such a product. Then Compute must run in its place, once its sources are ready.
  bool Replaces(const ggml_tensor& node, TokenRole role);
  void Compute(const ggml_tensor& node, TokenRole role);

 private:
  using Kind = std::tuple<ggml_op, ggml_type, ggml_backend_buffer_type_t, int64_t, int64_t>;

  bool IsOutput(const ggml_tensor& node) const;
  bool IsWide(const ggml_tensor& node, TokenRole role) const;
  /// Tries both paths on the first product of each kind.
  bool HasTwoPaths(const ggml_tensor& node);
  void ComputeNarrow(ggml_tensor product) const;
  void ComputeWide(const ggml_tensor& product);
  void ComputeExpertsNarrow(ggml_tensor product) const;
  void ComputeExpertsWide(const ggml_tensor& product);
  /// Runs the product on copies of `rows_`, each for its expert if there are any. A null row is padding.
  void ComputePadded(ggml_tensor product, std::vector<int32_t> experts = {});

  const ThreadTeam& team_;
  size_t vocabulary_;
  std::map<Kind, bool> has_two_paths_;
  double multiplications_ = 0;
  double two_path_multiplications_ = 0;
  std::vector<std::pair<const void*, void*>> rows_;  // Each one's input, and the place of its result.
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <span>
#include <vector>

#include "cache/attention_plan.h"
#include "cache/token_cache.h"
#include "hwy/aligned_allocator.h"
#include "kernels/attend.h"

namespace kvsift {

/// One thread of a team that runs the same call.
struct Worker {
  size_t index;
  size_t count;
};

class PageMeans;
class WorkingSet;

/// One sequence of a forward pass. Its cache's newest `tokens` have just been appended.
struct PassShare {
  TokenCache* cache;
  size_t tokens;
  std::vector<float>* logits = nullptr;  // Gets those after the last token, unless null.
  bool is_exact = false;                 // It attends to the spilled entries too, which is an ExactPass's work.
  WorkingSet* working_set = nullptr;     // If set, that attention chooses it anew.
  size_t tentative = 0;                  // So many of the newest tokens may be taken back afterwards.
  size_t drafted = 0;                    // The last tokens, which are guesses.
  /// Is shown the logits before each of those in turn, until it returns false; `logits` then gets the ones that it
  /// saw last. It must not throw.
  const std::function<bool(std::span<const float>)>* accepts = nullptr;
  /// If set, it has the pass to itself, and skips each page whose mean draws less than `least_share` of the attention.
  const PageMeans* means = nullptr;
  float least_share = 0;
};

/// The caches' side of one forward pass. For each layer, a team calls WriteKeys and WriteValues, waits for all its
/// members, and calls Attend. Those three neither allocate nor throw, and Begin allocates only to outgrow its buffers.
class CachePass {
 public:
  /// Makes this a pass of layers that have no cache of their own: for each, give the one whose entries it reads.
  /// They only Attend, by their number among these, and leave no trace.
  void AddBorrower(size_t lender) { lenders_.push_back(lender); }
  /// Nothing but logits comes of this layer's output, so a lone sequence attends there only for tokens that predict.
  void SetFinal(size_t layer) { final_layer_ = layer; }

  /// The pass's tokens are those of `shares`, in order. Neighbours that are forks of one cache read their common pages
  /// once. No team has more than `threads` members.
  void Begin(std::span<const PassShare> shares, size_t threads);

  void WriteKeys(size_t layer, Rows<const float> keys, Worker worker) const;
  void WriteValues(size_t layer, Rows<const float> values, Worker worker) const;
  void Attend(size_t layer, Rows<const float> queries, Rows<float> output, Worker worker);

  /// Whether the layers' inputs are wanted. One thread passes them, a row per token.
  bool RecordsInputs() const { return records_inputs_; }
  void RecordInputs(size_t layer, Rows<const float> inputs) const;

  /// For a layer whose attention runs elsewhere. One thread passes its queries, if they are wanted; and for a share
  /// that records mass, the attention that each of a head's entries drew.
  bool RecordsQueries(size_t layer) const { return records_queries_ && layer < cut_layers_; }
  bool RecordsMass(size_t share, size_t layer) const { return members_[share].records_mass && layer < cut_layers_; }
  bool SeesAhead(size_t share, const LayerShape& shape) const {
    return members_[share].sees_ahead && !shape.is_always_causal;
  }
  void RecordQueries(size_t layer, Rows<const float> queries, Worker worker) const;
  void AddMass(size_t share, HeadId head, std::span<const float> mass);

  /// After a pass that succeeded: adds the attention that it recorded to the entries' mass.
  void Commit();

 private:
  struct Member {
    TokenCache* cache;
    size_t tokens;
    size_t first_token;
    size_t first_mass_offset;
    bool sees_ahead;
    bool records_mass;
    bool is_exact;
    size_t predicting;
    const PageMeans* means;
    float least_share;
  };

  struct Layer {
    AttentionPlan plan;
    size_t next_task = 0;
    size_t idle_tokens = 0;  // The pass's first, whose output is never used.
  };

  using EntryWriter = void (*)(const PagedHead&, size_t slot, const float*);
  size_t CacheLayer(size_t layer) const { return lenders_.empty() ? layer : lenders_[layer]; }
  /// Such a share attends here only for the mass, if at all.
  bool IsExact(size_t share, size_t layer) const { return members_[share].is_exact && CacheLayer(layer) < cut_layers_; }
  bool IsSparse(size_t share, size_t layer, size_t head) const;
  void PlanLayer(size_t layer, size_t threads);
  void Write(size_t layer, Rows<const float> rows, Worker worker, EntryWriter write) const;
  AttendJob JobFor(size_t layer, HeadRows rows, Rows<const float> queries) const;

  std::vector<size_t> lenders_;
  std::optional<size_t> final_layer_;
  std::vector<Member> members_;
  size_t cut_layers_ = 0;  // Only those record.
  bool records_inputs_ = false;
  bool records_queries_ = false;
  std::vector<Layer> layers_;
  std::vector<HeadLoad> loads_;
  /// Per head and entry, in fixed point, where the order in which threads add does not change the sum.
  std::vector<uint64_t> mass_;
  std::vector<size_t> mass_offsets_;
  size_t worker_floats_ = 0;
  hwy::AlignedVector<float> worker_memory_;
  hwy::AlignedVector<float> split_states_;
};

}  // namespace kvsift

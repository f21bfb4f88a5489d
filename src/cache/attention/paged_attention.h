#pragma once
#include <cstddef>
#include <span>
#include <vector>

#include "cache/attention/attention_plan.h"
#include "cache/attention/batch_item.h"
#include "hwy/aligned_allocator.h"
#include "kernels/attend.h"

namespace kvsift {

/// Writes a forward pass's entries on the host, and attends to heads and sliding windows there. For each layer, a team
/// calls WriteKeys and WriteValues, waits for all its members, and calls Attend. Those three neither allocate nor
/// throw, and Begin allocates only to outgrow its buffers.
class PagedAttention {
 public:
  /// Makes this a pass of layers that have no cache of their own: for each, give the one whose entries it reads.
  /// They only Attend, by their number among these, and leave no trace.
  void AddBorrower(size_t lender) { lenders_.push_back(lender); }
  /// Nothing but logits comes of this layer's output, so a lone sequence attends there only for tokens that predict.
  void SetFinal(size_t layer) { final_layer_ = layer; }

  /// The pass's tokens are those of `items`, in order. Neighbours that are forks of one cache read their common pages
  /// once. No team has more than `threads` members.
  void Begin(std::span<const BatchItem> items, size_t threads);

  void WriteKeys(size_t layer, Rows<const float> keys, Worker worker) const;
  void WriteValues(size_t layer, Rows<const float> values, Worker worker) const;
  void Attend(size_t layer, Rows<const float> queries, Rows<float> output, Worker worker);

  /// Whether the layers' inputs are wanted. One thread passes them, a row per token.
  bool RecordsInputs() const { return records_inputs_; }
  void RecordInputs(size_t layer, Rows<const float> inputs) const;

  /// For a layer whose attention runs elsewhere. One thread passes its queries, if they are wanted; and for an item
  /// that records mass, the attention that each of a head's entries drew.
  bool RecordsQueries(size_t layer) const { return records_queries_ && layer < cut_layers_; }
  bool RecordsMass(size_t item, size_t layer) const { return members_[item].records_mass && layer < cut_layers_; }
  bool HasOutput(size_t item, size_t layer) const { return !members_[item].attends_to_full || layer >= cut_layers_; }
  bool SeesAhead(size_t item, const LayerShape& shape) const {
    return members_[item].sees_ahead && !shape.is_always_causal;
  }
  void RecordQueries(size_t layer, Rows<const float> queries, Worker worker) const;
  void AddMass(size_t item, HeadId head, std::span<const float> mass);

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
    bool attends_to_full;  // Then it attends to its heads only for the mass, if at all.
    size_t predicting;
    DraftTree tree;
  };

  struct Layer {
    AttentionPlan plan;
    size_t next_task = 0;
    size_t idle_tokens = 0;  // The pass's first, whose output is never used.
  };

  using EntryWriter = void (*)(const PagedHead&, size_t slot, const float*);
  size_t CacheLayer(size_t layer) const { return lenders_.empty() ? layer : lenders_[layer]; }
  void PlanLayer(size_t layer, size_t threads);
  void Write(size_t layer, Rows<const float> rows, Worker worker, EntryWriter write) const;
  AttendJob JobFor(size_t layer, HeadRows rows, Rows<const float> queries) const;
  void AddRemainders(size_t layer, HeadRows rows, size_t group, size_t first_token, Rows<float> output) const;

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

#pragma once
#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cache/cache_pass.h"
#include "cache/spill/block_stream.h"
#include "cache/spill/working_set.h"

namespace kvsift {

/// The newest tokens of a pass, whose attention chooses a working set.
inline constexpr size_t kVoters = 32;

/// The attention of a forward pass's exact shares, over all their entries: those on disk, which are streamed through
/// a few buffers, and the newest. Shares that have a segment in common read it once.
///
/// Each thread of the team takes the same rows through every block, so the result does not depend on timing.
class ExactPass {
 public:
  /// An attention of the model's graph.
  struct Step {
    size_t layer;
    bool borrows;  // It reads what an earlier one has written, and has shares of its own.
  };

  /// The memory that a pass with this many exact tokens takes beside its buffers.
  static size_t StateBytes(const CacheShape& shape, size_t tokens);

  /// `steps` are those whose layers can spill, in the graph's order. Starts reading. Throws MemoryError.
  void Begin(std::span<const Step> steps, std::span<const PassShare> shares, std::span<const PassShare> borrowing,
             size_t threads);
  bool is_active() const { return !members_.empty(); }
  /// One thread calls it before the team attends in a layer that is not on the host.
  void FetchNewest(size_t step);
  /// The whole team calls it at once, for each step in turn. It does not throw.
  void Attend(size_t step, Rows<const float> queries, Rows<float> output, Worker worker);
  /// For a step that will not run, so that no later one waits for it.
  void Abandon();
  /// Frees the buffers, whatever became of the pass. Returns what made its results void, if anything.
  std::exception_ptr End();

 private:
  struct Member {
    TokenCache* cache;
    WorkingSet* working_set;
    std::array<TokenRange, 2> tokens;  // Among the pass's; and among those of the steps that borrow.
    std::vector<HostEntries> fetched = {};
  };

  /// A member's part in a segment.
  struct Use {
    size_t member;
    TokenRange tokens;
  };

  struct Visit {
    const Segment* segment;
    size_t first_token;
    size_t pages = 0;
    std::vector<Use> uses = {};
  };

  /// One thread's rows of one member, in one head.
  struct Work {
    AttendJob job;  // Over the newest entries.
    float* states;
  };

  void ListVisits();
  void CountReads();
  void TakeMemory(size_t threads);
  BlockStream::Block Locate(size_t block) const;
  /// `rows` count through all the members' rows.
  Work WorkOf(size_t member, const Step& step, size_t head, SlotRange rows, Rows<const float> queries) const;
  void AttendToBlock(const Work& work, const Use& use, size_t block, std::byte* const* pages, bool votes,
                     float* scratch);
  /// The last of the `workers` to leave a block offers it to the working sets, and frees its buffer.
  void LeaveBlock(HeadId id, size_t block, std::byte* const* pages, bool votes, size_t workers);
  std::span<float> WeightsOf(size_t block, const Use& use);

  std::span<const Step> steps_;
  std::vector<Member> members_;
  std::vector<Visit> visits_;
  std::vector<size_t> heads_;        // Each step's, in the order of the stream.
  std::vector<size_t> first_heads_;  // Where each step's start among those.
  size_t block_entries_ = 0;
  size_t worker_floats_ = 0;
  hwy::AlignedVector<float> worker_memory_;
  std::unique_ptr<PageList> buffers_;
  std::unique_ptr<PageList> states_;
  std::mutex mutex_;             // Guards the next two, which have a part for each buffer.
  std::vector<size_t> leavers_;  // The threads that are done with its block.
  std::vector<float> weights_;
  BlockStream stream_;
};

}  // namespace kvsift

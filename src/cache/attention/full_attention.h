#pragma once
#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/attention/batch_item.h"
#include "cache/attention/block_stream.h"
#include "hwy/aligned_allocator.h"

namespace kvsift {

/// The newest tokens of a pass, whose attention chooses a working set. All of a longer draft do.
inline constexpr size_t kVoters = 32;

/// A forward pass's attention over full caches, on the host, wherever their entries are. Neighbours that have a segment
/// in common go over it once.
///
/// A task is some rows of one head over one *piece* of the entries, so threads divide all three. Each span is
/// summed in the order of its entries, and the spans are added up in theirs, whatever the threads and the homes.
class FullAttention {
 public:
  /// An attention of the model's graph.
  struct Step {
    size_t layer;
    bool borrows;               // It reads what an earlier one has written, and has items of its own.
    bool is_final = false;      // Nothing but logits comes of its output.
    bool is_elsewhere = false;  // A device attends there, in this pass.
  };

  /// `steps` are those whose layers grow, in the graph's order. Starts reading. Throws MemoryError or DiskError.
  void Begin(std::span<const Step> steps, std::span<const BatchItem> items, std::span<const BatchItem> borrowing,
             size_t threads);
  /// The whole team calls it at once, for each step in turn. It does not throw. It leaves a tail on a device to that.
  void Attend(size_t step, Rows<const float> queries, Rows<float> output, Worker worker);
  /// For a step that will not run, so that no later one waits for it.
  void Abandon();
  /// Frees the buffers, whatever became of the pass. Returns what made its results void, if anything.
  std::exception_ptr End();
  /// What all the threads have waited for the disk, since the last call.
  double TakeWaitedSeconds() { return stream_.TakeWaitedSeconds(); }

 private:
  struct Member {
    const BatchItem* item;
    std::array<TokenRange, 2> tokens;  // Among the pass's; and among those of the steps that borrow.

    const FullCache& full() const { return item->cache->full(); }
  };
  /// Some entries of one span, or a few whole spans, for some neighbours among the members.
  struct Piece {
    SlotRange members;
    TokenRange tokens;
    bool is_streamed = false;
    SlotRange parts = {};  // Among those that are streamed, or else among the pins. None in a tail.
  };
  /// Each of its heads is a block.
  struct StreamedPart {
    size_t piece;
    const Segment* segment;
    SlotRange pages;
  };
  /// What a thread knows of the step that it is in.
  struct Context {
    size_t index;
    const Step& step;
    Rows<const float> queries;
    Rows<float> output;
    float* memory;
    size_t tile_rows;
    size_t wave;  // The tokens of one head that are voted on at once.
  };
  struct Task {
    const Piece& piece;
    HeadId head;
    size_t member;  // Of its first row.
    SlotRange rows;
    bool votes;
  };

  void ListPieces();
  /// Of a part that is about to be listed.
  void ListPiece(SlotRange members, TokenRange tokens, bool is_streamed);
  void ListSegment(SlotRange members, const Extent& extent);
  void TakeMemory(size_t threads);
  BlockStream::Block Locate(size_t block) const;
  /// Those that attend in a step, counted through all the pass's; and where the voters start among them.
  std::pair<SlotRange, size_t> RowsOf(const Step& step, const Member& member) const;
  template <typename Visit>
  void ForEachTask(const Context& context, const Piece& piece, HeadId head, const Visit& visit) const;
  /// Over the whole tail.
  AttendJob JobOf(const Context& context, const Task& task) const;
  size_t StateOffset(const Context& context, const Task& task) const;
  /// Until its rows are done with the entries before token `end`.
  void AwaitRows(const Context& context, const Task& task, size_t end);
  /// Takes the states of the span that has this token into the sum of those before it.
  static void AddSpan(const AttendJob& job, size_t token, const float* states, float* sum);
  void Run(const Context& context, const Task& task, std::byte* const* pages);
  /// Once the voters of `job` have their `sums` and outputs.
  void FinishVoting(const Context& context, const Task& task, const AttendJob& job, const float* sums) const;
  void NoteRemainders(const Context& context, const Task& task, AttendJob job, const float* sums) const;
  void RunOrSkip(const Context& context, const Task& task);

  std::span<const Step> steps_;
  std::vector<Member> members_;
  std::vector<Piece> pieces_;
  std::vector<std::shared_ptr<const Segment::Pages>> pins_;
  size_t piece_spans_ = 1;
  std::vector<StreamedPart> streamed_;
  std::vector<size_t> heads_before_;  // For each step, and after the last.
  std::vector<size_t> next_tasks_;    // For each step.
  size_t pass_tokens_ = 0;
  /// By head and row: the number of its latest step, and the token up to which it is done there.
  std::vector<uint64_t> progress_;
  uint64_t steps_before_ = 0;
  /// By head and row: the sum of the spans so far, and the span under way. For a voter, also the tail, and that with
  /// the waves so far. The system backs only the parts that are used.
  hwy::AlignedFreeUniquePtr<float[]> states_;
  size_t state_floats_ = 0;
  size_t local_floats_ = 0;
  size_t path_floats_ = 0;
  size_t worker_floats_ = 0;
  hwy::AlignedVector<float> worker_memory_;
  StreamBuffers ring_;
  std::optional<PageList> buffers_;
  BlockStream stream_;
};

}  // namespace kvsift

#pragma once
#include "session/sequence.h"

namespace kvsift {

/// Keeps a sequence that recalls within its size: decides when it spills, and how large its working set is. For any
/// other sequence it does nothing. It lasts for one call. DiskError leaves the tokens as they were.
class Spiller {
 public:
  explicit Spiller(Sequence& sequence) : sequence_(sequence), plan_(*sequence.plan), cache_(sequence.cache) {}

  /// The most of a text's `remaining` tokens that the next pass may take.
  size_t ReadingLength(size_t remaining);
  /// Makes room for a pass of `tokens`, and says how it is to attend.
  void Prepare(size_t tokens, Purpose purpose, PassShare& share);
  /// Where drafts are not verified, runs the newest of them again over the whole cache when that is due.
  void AfterStep();

  /// Comes within the memory allowed, with room for a round.
  void Fit();
  /// Comes within a ratio or a budget, which decoding may pass by some entries.
  void Settle();
  /// A copy to go on from later. If the sequence has spilled, the copy holds no entry in memory.
  Sequence Checkpoint();
  /// Leaves the memory to forks: spills unless they have room beside it, and frees the working set.
  void MakeRoomForForks();
  /// Spills every entry, and frees them.
  void Rest();
  /// Reads a spilled sequence back if it fits with room to spare after `coming` more tokens, or may not stay spilled.
  void UnspillIfItFits(size_t coming);

  /// The bytes that it and its forks may hold between passes.
  size_t SharedBytes() const;
  /// What may be held beside it while it reads `coming` tokens.
  size_t SpareBytes(size_t coming) const;

 private:
  /// Entries per head, with `coming` more tokens in exact passes of up to `pass`.
  size_t Room(size_t coming, size_t pass) const;
  bool FitsWhole(size_t coming, bool with_answer) const;
  /// Returns whether the sequence has spilled. Then only its newest entries are not on disk.
  bool SpillIfNeeded(size_t coming);
  size_t Interval() const;
  void Resize(size_t coming, bool grows);
  void Clear();

  Sequence& sequence_;
  const Plan& plan_;
  TokenCache& cache_;
};

/// Divides their memory evenly between spilled sequences that go on together.
void ShareMemory(std::span<Sequence* const> sequences);

}  // namespace kvsift

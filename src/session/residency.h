#pragma once
#include <span>

#include "session/sequence.h"

namespace kvsift {

/// A cache that is all in memory drafts from this share of its entries, where that pays.
inline constexpr size_t kResidentWorkingShare = 16;

/// Divides a sequence's memory between its tail, its working set and its segments, of which it keeps as many there as
/// fit. It lasts for one call. DiskError leaves the tokens as they were.
class Residency {
 public:
  explicit Residency(Sequence& sequence)
      : sequence_(sequence), plan_(*sequence.plan), cache_(sequence.cache), full_(sequence.cache.full()) {}

  /// The most of a text's `remaining` tokens that the next pass may take.
  size_t BatchTokens(size_t remaining, Purpose last = Purpose::kBeforeAnswer) const;
  /// Makes room for a pass of the item's tokens, and says how it is to attend. A cache that is all in memory has a
  /// working set only if `wants_working_set`.
  Passes Prepare(BatchItem& item, Purpose purpose, bool wants_working_set = false);
  /// Whether some of the cache must be on disk, or off its devices, with `coming` more tokens.
  bool Overflows(size_t coming) const;
  /// Whether one that is all in memory may have a working set beside it.
  bool HasRoomForWorkingSet() const;
  /// The most tokens in a round's pass.
  size_t RoundTokens() const;
  /// Where drafts are not verified, runs the newest of them again over the full cache when that is due.
  Passes AfterStep();
  /// Comes within a ratio or a budget, which passes may go over by some entries.
  Passes Settle();
  /// Seals the tail unless it is short, so that checkpoints share it and it is written once. `added`: the tokens since
  /// the last checkpoint.
  Passes SealForCheckpoint(size_t added, bool will_be_stored);

  /// Its segments are not idle while the result lives.
  std::shared_ptr<const Priority> Claim();
  /// For a cache that has just been opened. Otherwise its first pass loads what fits.
  void LoadIfItFits();
  /// Gives up all the memory that can be had back from the segments.
  void Rest();
  /// The same, unless forks have room beside it.
  void MakeRoomForForks();
  /// How many forks should answer at once, up to `most`. Unset if it need not leave memory for them.
  std::optional<size_t> ForksAtOnce(size_t most) const;
  /// Shrinks its working set until it has room for a round within these bytes.
  void ShrinkTo(size_t bytes);
  /// The bytes that it and its forks may hold outside segments.
  size_t SharedBytes() const;

 private:
  /// Entries per head.
  struct Shares {
    size_t tail;           // Past this, it is sealed.
    size_t working;        // 0 for no drafts.
    size_t resident;       // In segments.
    size_t following = 0;  // On a device, those that may follow the working set's.
  };

  Shares SharesFor(size_t tokens, Purpose purpose, bool wants_working_set) const;
  /// `reserved` entries of the `room` are taken, and it adds the working set's.
  void AddWorkingShare(size_t tokens, size_t room, Shares& shares, size_t& reserved) const;
  /// The entries per head that it may hold outside segments, with `coming` more tokens.
  size_t OwnRoom(size_t coming) const;
  /// How many entries of the working set fit in the room of one of the full cache.
  double Density() const;
  bool DiskHidesChoosing(size_t tokens) const;
  size_t TailShare(size_t coming) const;
  size_t Interval() const;
  /// What a pass of so many tokens will allocate.
  size_t BytesToCome(size_t tokens, const Shares& shares) const;
  bool MayLoad(size_t coming) const;
  void Move(size_t tokens, const Shares& shares);
  bool IsStaged(size_t tokens) const;
  /// Puts the full cache on its devices if it fits there, and otherwise on the host.
  Passes Place(size_t tokens, Purpose purpose);
  void Choose(BatchItem& item, const Shares& shares);

  Sequence& sequence_;
  const Plan& plan_;
  TokenCache& cache_;
  FullCache& full_;
};

/// Divides their memory evenly between sequences that go on together.
void ShareMemory(std::span<Sequence* const> sequences);

}  // namespace kvsift

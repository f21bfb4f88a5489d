#pragma once
#include "runtime/gpu/masks.h"
#include "runtime/gpu/row_format.h"
#include "runtime/gpu/staged_group.h"
#include "runtime/gpu/staging.h"
#include "runtime/thread_team.h"

namespace kvsift {

/// A piece's copy on the GPU, if it has one.
struct PieceCopy {
  std::shared_ptr<SegmentCopy> copy;
  bool is_new = false;  // This pass fills it.
};

/// One head of a group, on its way through a slot. That has the keys' rows, the values', and then each member's choice.
struct StagedHead {
  size_t OffsetOf(EntryPart part, size_t row) const;
  /// Those of the rows that a member has chosen, and of their scores.
  std::pair<size_t, size_t> ChoiceOffsets(size_t member) const;
  /// How many it chooses.
  size_t Chosen(size_t member) const { return is_written ? group->members[member].chosen : 0; }

  /// Fills the slot, and makes the backend wait for that. Throws DiskError or DamagedData.
  void Send(const ThreadTeam& team, ggml_backend_t backend) const;
  /// Once its attention has been queued. The new entries and the choices are taken when the slot is next waited for.
  void Receive(ggml_backend_t backend) const;

  const StagedGroup* group;
  std::span<const PieceCopy> copies;  // By piece.
  size_t copy_offset;                 // Of this head, in each.
  std::vector<Reader> readers;        // By member.
  HeadId id;
  PageLayout layout;
  bool is_written;  // Otherwise an earlier layer has written the pass's entries, and the tails have them.
  Staging* staging;
  size_t slot;

 private:
  EntryRows OnHost(size_t row) const;
  /// A member's rows for its tail: those that have entries before the pass, or those that get them.
  SlotRange TailRows(size_t member, bool are_new) const;
  void PackPiece(const StagedGroup::Piece& piece) const;
  void PackMember(size_t member) const;
  void Upload() const;
  void CopyPieces(bool are_new) const;
  void TakeResults() const;
};

}  // namespace kvsift

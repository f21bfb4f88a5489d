#pragma once
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "methods/method.h"

namespace kvsift {

/// An unprotected entry that competes for a place.
struct Candidate {
  float score;
  uint32_t source;
  uint32_t slot;
  uint32_t head;  // Tells rival heads apart.
};

/// The head's unprotected entries. A NaN score becomes the lowest.
std::vector<Candidate> Candidates(const Ranking& ranking);

/// Moves the best `count` candidates to the front, in any order, and returns them. Among equals the later token wins.
std::span<Candidate> MoveBestToFront(std::span<Candidate> candidates, size_t count);

/// The slots, ascending, of the protected entries and the winners.
std::vector<uint32_t> SlotsWithProtected(const Ranking& ranking, std::span<const Candidate> winners);

/// The slots, ascending, of the protected entries and of the best others that bring the total to `count`.
std::vector<uint32_t> SelectTop(const Ranking& ranking, size_t count);

/// The slots below `size` that are not in `kept`. Both ascend.
std::vector<uint32_t> OtherSlots(std::span<const uint32_t> kept, size_t size);

}  // namespace kvsift

#pragma once
#include <cstddef>

#include "session/policy.h"

namespace kvsift {

/// The entries per head that no cut can remove.
size_t ProtectedEntries(const Method& method, size_t pinned);

/// Turns the size that was asked for into the policy's ratio or budget, its chunk and its intervals. Throws InputError.
void ResolveSize(Policy& policy);

/// The most entries per head while `tokens` are added to `held` and cut to `keep` after each chunk.
size_t PeakEntries(const Policy& policy, size_t held, size_t tokens, std::optional<size_t> keep);

/// What a replay adds to every head for a while.
size_t ReplayedEntries(const Policy& policy, size_t tokens, std::optional<size_t> keep);

/// About the most that a sequence of `seen` tokens and `held` entries per head allocates while it reads `tokens` more
/// and then generates `steps`.
size_t PeakBytes(const Policy& policy, size_t seen, size_t held, size_t tokens, size_t steps);

}  // namespace kvsift

#pragma once
#include <cstddef>

#include "session/policy.h"

namespace kvsift {

/// The entries per head that no cut can remove.
size_t ProtectedEntries(const Method& method, size_t pinned);

/// Turns the size that was asked for into the policy's ratio or budget, its chunk and its intervals. Throws InputError.
void ResolveSize(Policy& policy);

}  // namespace kvsift

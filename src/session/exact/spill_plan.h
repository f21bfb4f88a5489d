#pragma once
#include "session/planner.h"

namespace kvsift {

/// For a method that forgets nothing: settles where it spills, its buffers, and if it recalls, its memory and size.
/// Throws InputError; or DiskError, if it has a size and its folder cannot be used.
void ResolveSpill(Plan& plan, const SharedRoom& shared);

}  // namespace kvsift

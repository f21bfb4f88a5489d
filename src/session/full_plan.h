#pragma once
#include "session/plan.h"

namespace kvsift {

/// Settles whether a plan keeps a full cache; and if that may spill, where, its buffers, its memory and its size.
/// Throws InputError; or DiskError, if it has a size and its folder cannot be used.
void ResolveFullCache(Plan& plan, const Ledger* ledger);

}  // namespace kvsift

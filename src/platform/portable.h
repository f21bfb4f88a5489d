#pragma once

namespace kvsift {

/// Whether Linux does without what only it has, and takes pages of 16 KiB, so that the code that a Mac runs can be
/// tested and timed there. The variable KVSIFT_PORTABLE turns it on.
bool IsPortable();
/// For the files that are opened from now on.
void UsePortable(bool is_portable);

}  // namespace kvsift

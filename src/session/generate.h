#pragma once
#include "session/decoder.h"

namespace kvsift {

/// Continues each sequence to the end of its text. With one of `formats` for each, their thinking is set apart.
std::vector<Generation> Generate(std::span<Sequence* const> sequences, const Sampling& sampling,
                                 const Observer& observer, std::span<ReplyFormat> formats = {});

}  // namespace kvsift

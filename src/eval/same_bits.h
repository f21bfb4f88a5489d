#pragma once
#include <span>
#include <stop_token>

#include "kvsift/check.h"

namespace kvsift {

/// Reads the tokens and generates the last few, once plainly and once in odd batches, from disk and beside another
/// sequence. Returns whether all the logits agree bit for bit.
bool HasSameBits(const Model& model, const CheckOptions& options, std::span<const Token> tokens,
                 const std::stop_token& stop);

}  // namespace kvsift

#pragma once
#include "cache/shape.h"
#include "runtime/transcript.h"

namespace kvsift {

/// Guesses where a document ends and the question after it begins, in the tokens of one message. It errs towards a
/// long question: that costs a little compression, while a question taken for the document's end costs its reuse.
size_t QuestionStart(const Transcript& transcript, TokenRange message);

}  // namespace kvsift

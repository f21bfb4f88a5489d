#pragma once
#include "documents/passages.h"
#include "session/sequence.h"

namespace kvsift {

/// The passages that an answer drew on. `fork` has read all of the prompt but `last`, and runs that and the answer
/// again. Of an answer that there is no room for, its start counts. Throws as reading does.
Passes FindSources(Sequence fork, Token last, std::span<const Token> answer, const Layout& layout,
                   std::vector<Source>& sources);

/// It refers to `tokens` and `engine`.
PieceOf PiecesIn(const Engine& engine, const std::vector<Token>& tokens);

}  // namespace kvsift

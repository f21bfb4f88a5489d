// What is checked before a sequence changes, so that bad input costs nothing. Each throws InputError or MemoryError.
#pragma once
#include "session/sequence.h"

namespace kvsift {

/// Refuses a text by its size alone, where that shows it is too long, to save tokenising it.
void RequireMayFit(const Plan& plan, size_t text_bytes, bool can_be_skimmed = false);
/// For a document that `skim` could take, so that the error suggests that.
void RequireFitsUnskimmed(const Plan& plan, size_t tokens);

void RequireReadable(const Sequence& sequence, std::span<const Token> context, std::span<const Token> question,
                     size_t pinned);
void RequireDecodable(const Sequence& sequence, std::span<const Token> tokens);
/// For Prefiller::ReadForAnswer.
void RequireAnswerable(const Sequence& sequence, std::span<const Token> context, std::span<const Token> question,
                       size_t pinned);

/// The entries per head that all the forks for answers may add together. Unset: there is no limit.
std::optional<size_t> RoomForAnswers(const Sequence& sequence);

}  // namespace kvsift

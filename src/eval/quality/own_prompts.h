// The contenders that do not read a sample's whole text as one prompt: `skim`, and the one with no document.
#pragma once
#include "eval/quality/responses.h"

namespace kvsift {

/// Throws the InputError that RespondWithOwnPrompt would, without the wait.
void CheckOwnPrompt(const Sample& sample, const Contender& contender);

/// `full` is what the whole text took.
Response RespondWithOwnPrompt(const Model& model, const EvalOptions& options, const Prompter& prompter,
                              const Sample& sample, const Contender& contender, const Usage& full,
                              const std::stop_token& stop);

}  // namespace kvsift

#pragma once
#include "commands.h"
#include "common/json_forms.h"

namespace kvsift::cli {

using apps::Json;
using apps::OrNull;
using apps::ToJson;

void PrintJson(const Json& json);
const char* StopName(StopReason reason);

/// Throws InputError if the file that `flag` names for output is one of the inputs.
void RequireNotAnInput(const std::string& flag, const std::string& output, const std::vector<std::string>& inputs);

/// Says where it runs, if -ngl is given.
Model LoadModel(const Flags& flags);
std::vector<Image> LoadImages(const Flags& flags);

/// With those that three of llama-server's flags stand for.
std::string TemplateArguments(const Flags& flags);

/// Of `chat` and `serve`. Throws InputError.
Compression ConversationCompression(const Flags& flags);

/// Warns if a text ended for another reason than the model's choice or the user's limit.
void NoteStop(StopReason reason);
/// Of an answer, the limit is worth a word too.
void NoteAnswerStop(StopReason reason, const std::string& name);

/// Says on stderr what slows this set-up or escapes its flags. It follows the results, so that a failure stays one
/// line.
void NoteCaveats(const Model& model, const Flags& flags, const CacheStats& stats);

/// The closing line: tokens seen, entries kept, bytes and speed.
void NoteSummary(const CacheStats& stats, const Timings& timings);

}  // namespace kvsift::cli

// What `ask`, `compress` and `chat` share.
#pragma once
#include "report.h"

namespace kvsift::cli {

/// Those of -f, or else what is piped in, if nothing else is given.
Files ReadDocuments(const Flags& flags);
/// Throws InputError if `output` would replace one of the flags' inputs.
void RequireOutput(const std::string& flag, const std::string& output, const Flags& flags, const Files& files);
/// With the files, or the --cache, or both.
Document OpenDocument(const Model& model, const Flags& flags, const Files& files, const std::vector<Image>& images);

/// Names the files that were skipped, and what was not read of the others.
void NoteUnread(const Files& files);
Json SkippedJson(const Files& files);
/// Says what reading will take.
void NoteEstimate(const Model& model, const Flags& flags, const Files& files, const Estimate& estimate);
/// Says why a text may be read again.
void NoteDate();
void PrintSources(const std::string& title, const std::vector<Source>& sources);

}  // namespace kvsift::cli

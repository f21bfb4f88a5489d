#pragma once
#include <string>
#include <string_view>

#include "kvsift/hub.h"
#include "kvsift/session.h"

namespace kvsift::cli {

/// Writes results to stdout at once. Throws if they cannot be written.
void Print(std::string_view text);

/// The same for generated text. On a terminal its control characters are dropped: a document could steer them.
void PrintGenerated(std::string_view text);

/// Writes a line to stderr.
void Note(std::string_view line);
/// Streams a model's reasoning there, so that stdout has only answers.
void NoteInPart(std::string_view text);

/// With spaces for control characters, so that a file cannot write a line of its own, or drive the terminal.
std::string OnOneLine(std::string text);

std::string Fixed(double value, int decimals);

/// Draws a progress bar on stderr if that is a terminal, and streams generated text to stdout if `streams`.
Observer TerminalObserver(std::string label, bool streams);
/// The same for a long run of trials. Without a terminal, as in a log, it writes a line now and then.
Observer TrialObserver(std::string label);
/// For downloads: a bar on a terminal, and else a line for each file.
DownloadProgress DownloadObserver();
void ClearProgress();

}  // namespace kvsift::cli

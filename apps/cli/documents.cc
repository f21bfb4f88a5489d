#include "documents.h"

#include <array>

#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/host.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

constexpr size_t kMostSkippedShown = 20;

std::string Duration(double seconds) {
  if (seconds < 100) return Fixed(std::max(seconds, 1.0), 0) + " s";
  return seconds < 6000 ? Fixed(seconds / 60, 0) + " min" : Fixed(seconds / 3600, 1) + " h";
}

/// Flags may repeat how the file was made, but cannot change it. One that recalls has taken any new size already.
void RequireAgrees(const Compression& asked, const Compression& saved) {
  const Compression unset;
  const auto agrees = [&](auto field) { return asked.*field == unset.*field || asked.*field == saved.*field; };
  const auto unspaced = [](std::string text) {
    std::erase(text, ' ');
    return text;
  };
  if ((asked.method.empty() || unspaced(asked.method) == unspaced(saved.method)) && agrees(&Compression::ratio) &&
      agrees(&Compression::budget) && agrees(&Compression::kv_memory) && agrees(&Compression::chunk) &&
      agrees(&Compression::min_tokens) && agrees(&Compression::compat) && agrees(&Compression::key_type) &&
      agrees(&Compression::value_type)) {
    return;
  }
  throw InputError("the --cache was compressed with other settings. Leave them out, or run `kvsift compress` again.");
}

}  // namespace

Files ReadDocuments(const Flags& flags) {
  std::vector<std::string> paths = flags.documents;
  std::erase(paths, "");
  if (!paths.empty()) return ReadFiles(paths, flags.filter, {}, flags.encoding);
  if (!flags.images.empty() || !flags.cache.empty()) return {};
  if (IsTerminal(stdin) || std::ungetc(std::getchar(), stdin) == EOF)
    throw InputError("give a document, with --file, --image or --cache, or pipe one in.");
  return ReadFiles(std::array{std::string("-")}, {}, {}, flags.encoding);
}

void RequireOutput(const std::string& flag, const std::string& output, const Flags& flags, const Files& files) {
  RequireNotAnInput(flag, output, {flags.model_path, flags.model.projector});
  RequireNotAnInput(flag, output, flags.images);
  for (const LoraAdapter& adapter : flags.model.adapters) RequireNotAnInput(flag, output, {adapter.path});
  for (const TextFile& file : files.read) RequireNotAnInput(flag, output, {file.name});
}

Document OpenDocument(const Model& model, const Flags& flags, const Files& files, const std::vector<Image>& images) {
  if (flags.cache.empty()) return Document::FromFiles(model, files, flags.compression, flags.prompt, images);
  Document document = Document::LoadWith(model, flags.cache, flags.prompt, flags.compression);
  RequireAgrees(flags.compression, document.compression());
  if (!files.read.empty()) document.Add(files);
  return document;
}

void NoteUnread(const Files& files) {
  for (const TextFile& file : files.read) {
    for (const std::string& warning : file.warnings) Note("warning: " + warning);
  }
  const size_t shown = std::min(files.skipped.size(), kMostSkippedShown);
  for (const SkippedFile& file : std::span(files.skipped).first(shown))
    Note("skipped " + OnOneLine(file.name + ": " + file.reason));
  if (shown < files.skipped.size())
    Note("skipped " + std::to_string(files.skipped.size() - shown) + " more, which --json lists");
}

Json SkippedJson(const Files& files) {
  Json list = Json::array();
  for (const SkippedFile& file : files.skipped) list.push_back({{"file", file.name}, {"reason", file.reason}});
  return list;
}

void NoteDate() {
  Note(
      "note: the chat template prints today's date, so a text from another day is read again. A saved cache keeps its "
      "date.");
}

void NoteEstimate(const Model& model, const Flags& flags, const Files& files, const Estimate& estimate) {
  const size_t context = model.info().context;
  const size_t cached = estimate.tokens - estimate.unread_tokens;
  std::string fit =
      (estimate.tokens <= context ? ", within" : ", evicting to fit") + (" the context of " + std::to_string(context));
  if (flags.compression.Skims())
    fit = estimate.seconds > 0 ? ", to skim after about " + Duration(estimate.seconds) + " of reading" : ", to skim";
  Note((files.read.size() > 1 ? std::to_string(files.read.size()) + " files, " : "") + std::to_string(estimate.tokens) +
       " tokens" + (cached > 0 ? " (" + std::to_string(cached) + " read before)" : "") + fit + "; the cache needs " +
       FormatBytes(estimate.memory_bytes) + " of memory and " +
       (estimate.disk_bytes > 0 ? FormatBytes(estimate.disk_bytes) + " of disk" : "no disk"));
  if (estimate.is_dated && 2 * cached < estimate.tokens) NoteDate();
}

void PrintSources(const std::string& title, const std::vector<Source>& sources) {
  Print(title + (sources.empty() ? " none\n" : "\n"));
  for (const Source& source : sources) {
    const std::string place = source.page > 0 ? ", " + source.Place() : ':' + std::to_string(source.line);
    Print("  " + OnOneLine(source.file + place + ": " + source.text) + '\n');
  }
}

}  // namespace kvsift::cli

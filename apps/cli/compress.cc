#include <filesystem>

#include "documents.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "terminal.h"

namespace kvsift::cli {

int Compress(const Flags& flags) {
  const Files files = ReadDocuments(flags);
  if (!flags.cache.empty() && files.read.empty())
    throw InputError("give the files to add to the --cache, with --file.");
  RequireOutput("-o", flags.output, flags, files);
  RequireWritable(flags.output);
  const std::vector<Image> images = LoadImages(flags);
  const Model model = LoadModel(flags);
  Document document = OpenDocument(model, flags, files, images);
  if (!document.ReadsPerQuestion() && !flags.compression.Skims()) {
    NoteUnread(files);
    NoteEstimate(model, flags, files, document.estimate());
  }
  document.Save(flags.output, TerminalObserver("reading", false));
  const size_t bytes = std::filesystem::file_size(flags.output);
  if (flags.json) {
    PrintJson({{"file", flags.output},
               {"file_bytes", bytes},
               {"cache", ToJson(document.stats())},
               {"timings", ToJson(document.timings())},
               {"skipped", SkippedJson(files)},
               {"warnings", files.warnings}});
  }
  NoteCaveats(model, flags, document.stats());
  NoteSummary(document.stats(), document.timings());
  Note("wrote " + FormatBytes(bytes));
  return 0;
}

}  // namespace kvsift::cli

#include <filesystem>

#include "kvsift/bytes.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Compress(const Flags& flags) {
  RequireNotAnInput("-o", flags.output, {flags.file, flags.model_path});
  const std::string text = ReadTextFile(flags.file);
  const Model model(flags.model_path, flags.model);
  Document document(model, text, flags.compression, flags.prompt);
  document.Save(flags.output, TerminalObserver("reading", false));
  const size_t bytes = std::filesystem::file_size(flags.output);
  if (flags.json) {
    PrintJson({{"file", flags.output},
               {"file_bytes", bytes},
               {"cache", ToJson(document.stats())},
               {"timings", ToJson(document.timings())}});
  }
  NoteCaveats(model, flags, document.stats());
  NoteSummary(document.stats(), document.timings());
  Note("wrote " + FormatBytes(bytes));
  return 0;
}

}  // namespace kvsift::cli

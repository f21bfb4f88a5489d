#include <filesystem>

#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Compress(const Flags& flags) {
  RequireNotAnInput("-o", flags.output, {flags.file, flags.model_path, flags.model.projector});
  RequireNotAnInput("-o", flags.output, flags.images);
  for (const LoraAdapter& adapter : flags.model.adapters) RequireNotAnInput("-o", flags.output, {adapter.path});
  if (flags.file.empty() && flags.images.empty()) throw InputError("give a document, with --file or --image.");
  const std::string text = flags.file.empty() ? "" : ReadTextFile(flags.file);
  const std::vector<Image> images = LoadImages(flags);
  const Model model = LoadModel(flags);
  Document document(model, text, flags.compression, flags.prompt, images);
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

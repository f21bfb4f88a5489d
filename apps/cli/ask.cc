#include "kvsift/bytes.h"
#include "kvsift/system.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Ask(const Flags& flags) {
  const std::string text = ReadTextFile(flags.file);
  const Model model(flags.model_path, flags.model);
  Document document(model, text, flags.compression, flags.prompt);
  for (const std::string& question : flags.questions) document.CheckQuestion(question);

  const Observer observer = TerminalObserver("reading", !flags.json);
  document.Read(observer);
  size_t resident = ResidentBytes();
  Json answers = Json::array();
  for (const std::string& question : flags.questions) {
    if (!flags.json && flags.questions.size() > 1) Print((answers.empty() ? "> " : "\n> ") + question + "\n");
    const Generation answer = document.Ask(question, flags.sampling, observer);
    if (!flags.json) Print("\n");
    NoteStop(answer.stop);
    if (document.ReadsPerQuestion()) resident = ResidentBytes();
    answers.push_back({{"question", question}, {"text", answer.text}, {"stop", StopName(answer.stop)}});
  }
  if (flags.json) {
    PrintJson({{"answers", answers},
               {"cache", ToJson(document.stats())},
               {"timings", ToJson(document.timings())},
               {"passes", document.ReadsPerQuestion() ? flags.questions.size() : 1},
               {"resident_bytes", resident},
               {"kernels", DescribeSystem().kernels}});
  }
  if (document.ReadsPerQuestion()) Note("note: with this method each question gets its own pass over the document.");
  NoteCaveats(model, flags, document.stats());
  NoteSummary(document.stats(), document.timings());
  return 0;
}

}  // namespace kvsift::cli

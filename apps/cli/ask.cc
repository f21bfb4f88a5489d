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

  Observer observer = TerminalObserver("reading", !flags.json);
  document.Read(observer);
  size_t resident = ResidentBytes();
  if (!flags.json && flags.questions.size() > 1) {
    observer.on_start = [&](size_t index) { Print((index == 0 ? "> " : "\n\n> ") + flags.questions[index] + "\n"); };
  }
  const std::vector<Generation> generations = document.AskAll(flags.questions, flags.sampling, observer);
  if (!flags.json) Print("\n");
  if (document.ReadsPerQuestion()) resident = ResidentBytes();
  Json answers = Json::array();
  for (const Generation& answer : generations) {
    NoteStop(answer.stop);
    answers.push_back(
        {{"question", flags.questions[answers.size()]}, {"text", answer.text}, {"stop", StopName(answer.stop)}});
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

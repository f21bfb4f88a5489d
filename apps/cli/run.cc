#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Run(const Flags& flags) {
  if (flags.file.empty() && flags.text.empty()) throw InputError("give a text to continue, with -p TEXT or -f FILE.");
  std::string text = flags.file.empty() ? flags.text : ReadTextFile(flags.file);
  // As in llama.cpp: the line end that an editor adds is not part of the prompt.
  if (!flags.file.empty() && text.ends_with('\n')) text.pop_back();
  const Model model = LoadModel(flags);
  Session session(model, flags.compression);

  const Observer observer = TerminalObserver("reading", !flags.json);
  session.ReadText(text, observer);
  const Generation generation = session.Generate(flags.sampling, observer);
  if (flags.json) {
    PrintJson({{"text", generation.text},
               {"stop", StopName(generation.stop)},
               {"cache", ToJson(session.stats())},
               {"timings", ToJson(session.timings())},
               {"resident_bytes", ResidentBytes()}});
  } else {
    Print("\n");
  }
  NoteStop(generation.stop);
  if (session.stats().saw_question) Note("note: the end of the prompt served as the question.");
  NoteCaveats(model, flags, session.stats());
  NoteSummary(session.stats(), session.timings());
  return 0;
}

}  // namespace kvsift::cli

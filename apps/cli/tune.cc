#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Tune(const Flags& flags) {
  TuneOptions options = flags.tune;
  options.prompt = flags.prompt;
  options.Validate();
  const std::string text = ReadTextFile(flags.file);
  const Model model = LoadModel(flags);
  const Tuning tuning = kvsift::Tune(model, text, options, TrialObserver("tuning"));
  const EvalRow& choice = tuning.choice;
  if (flags.json) {
    PrintJson({{"flags", tuning.Flags()},
               {"method", choice.setup.method},
               {"size", choice.setup.size},
               {"quality", tuning.quality},
               {"measure", tuning.by_rouge_l ? "rouge_l" : "score"},
               {"memory_share", choice.memory_share},
               {"peak_share", choice.peak_share.value_or(1)},
               {"acceptance", choice.drafts.acceptance() ? Json(*choice.drafts.acceptance()) : Json()},
               {"report", Json::parse(tuning.report.Json())}});
  } else {
    Note(tuning.report.Table());
    Print(tuning.Flags() + "\n");
  }
  if (tuning.by_rouge_l)
    Note("note: the full cache missed most of the planted facts, so quality is agreement with its answers.");
  if (choice.setup.method == "none") Note("note: no method that was tried reaches that quality.");
  Note("This kept " + Fixed(100 * tuning.quality, 0) + "% of the full cache's quality with a peak of " +
       Fixed(100 * choice.peak_share.value_or(1), 0) + "% of its memory, on " + std::to_string(choice.questions) +
       " questions. More --samples make that surer.");
  return 0;
}

}  // namespace kvsift::cli

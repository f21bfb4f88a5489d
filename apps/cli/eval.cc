#include <filesystem>

#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Eval(const Flags& flags) {
  EvalOptions options = flags.eval;
  options.compression = flags.compression;
  options.prompt = flags.prompt;
  if (!flags.file.empty()) options.tasks.haystack = ReadTextFile(flags.file);
  options.Validate();
  std::vector<std::string> inputs = options.tasks.data;
  inputs.insert(inputs.end(), {flags.file, flags.model_path, options.tasks.squad, options.tasks.hotpotqa});
  RequireNotAnInput("--write-samples", flags.output, inputs);
  const Model model = LoadModel(flags);
  const Evaluation evaluation(model, options);
  if (!flags.output.empty()) {
    evaluation.WriteSamples(flags.output);
    if (flags.json) PrintJson({{"file", flags.output}});
    return 0;
  }
  if (options.folder.empty()) Note("note: -o FOLDER keeps the results as they come, and writes the reports.");
  const EvalReport report = evaluation.Run(TrialObserver("evaluating"));
  Print(flags.json ? report.Json() : report.Table());
  for (const EvalRow& row : report.rows) {
    if (row.setup != report.rows[0].setup || row.needs_document != false) continue;
    Note("note: the mean leaves out " + row.task + ", where the full cache does not clearly beat having no document.");
  }
  if (report.samples_done < report.samples) {
    Note("note: this covers " + std::to_string(report.samples_done) + " of " + std::to_string(report.samples) +
         " samples. With every shard's trials in one folder, the same command reports on all.");
  }
  if (!options.folder.empty())
    Note("The report is " + (std::filesystem::path(options.folder) / "report.html").string());
  return 0;
}

}  // namespace kvsift::cli

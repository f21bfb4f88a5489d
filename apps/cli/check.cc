#include <iomanip>
#include <sstream>

#include "kvsift/error.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

Model LoadOrReport(const Flags& flags) {
  try {
    return LoadModel(flags);
  } catch (const UnsupportedModel& error) {
    if (flags.json) PrintJson({{"supported", false}, {"reason", error.what()}, {"max_relative_error", nullptr}});
    throw;
  }
}

}  // namespace

int Check(const Flags& flags) {
  CheckOptions options = flags.check;
  if (!flags.file.empty()) options.text = ReadTextFile(flags.file);
  options.images = LoadImages(flags);
  const Model model = LoadOrReport(flags);
  const CheckResult result = CheckAgainstStock(model, options, TerminalObserver("checking", false));
  std::ostringstream reason;
  reason << std::scientific << std::setprecision(1) << "over a prefill of " << result.prefill << " tokens and "
         << result.steps << " decode steps, in forks, in a batch"
         << (result.rotation_error ? " and after re-rotation" : "")
         << ", the logits differ from stock llama.cpp's by at most " << result.error << " (tolerance "
         << result.tolerance << "; stock's own default mode differs by " << result.stock_error << ")";
  if (flags.json) {
    PrintJson({{"supported", result.passed()},
               {"reason", reason.str()},
               {"max_relative_error", result.error},
               {"fork_relative_error", result.fork_error},
               {"batch_relative_error", result.batch_error},
               {"rotation_relative_error", OrNull(result.rotation_error)},
               {"same_bits", result.same_bits},
               {"stock_relative_error", result.stock_error},
               {"tolerance", result.tolerance},
               {"architecture", model.info().architecture},
               {"gpu_layers", model.info().gpu_layers},
               {"prompt_n", result.prefill},
               {"predicted_n", result.steps}});
  } else {
    Print((result.passed() ? "supported: " : "not supported: ") + reason.str() + ".\n");
    Print(result.same_bits ? "same bits: the logits do not depend on the batch, or on where the cache is.\n"
                           : "not the same bits: here, rounding depends on the batch or on where the cache is, so a "
                             "memory limit or another client can change an answer.\n");
  }
  return result.passed() ? 0 : 1;
}

}  // namespace kvsift::cli

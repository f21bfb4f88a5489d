#include <filesystem>

#include "kvsift/error.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Calibrate(const Flags& flags) {
  for (const std::string& input : {flags.file, flags.model_path}) {
    if (std::error_code ignored; std::filesystem::equivalent(input, flags.output, ignored)) {
      throw InputError("-o names one of the input files, which it would replace.");
    }
  }
  const std::string text = ReadTextFile(flags.file);
  const Model model(flags.model_path, flags.model);
  const size_t tokens =
      kvsift::Calibrate(model, text, flags.output, flags.calibration, TerminalObserver("calibrating", false));
  if (flags.json) PrintJson({{"file", flags.output}, {"tokens", tokens}});
  Note("Calibrated on " + std::to_string(tokens) + " tokens. Use it as --method 'qfilter(file=\"" + flags.output +
       "\")', or with duoattention.");
  return 0;
}

}  // namespace kvsift::cli

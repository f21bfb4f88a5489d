#include <algorithm>
#include <cctype>

#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {

int Calibrate(const Flags& flags) {
  RequireNotAnInput("-o", flags.output, {flags.file, flags.model_path});
  const std::string text = ReadTextFile(flags.file);
  const Model model = LoadModel(flags);
  const size_t tokens =
      kvsift::Calibrate(model, text, flags.output, flags.calibration, TerminalObserver("calibrating", false));
  if (flags.json) PrintJson({{"file", flags.output}, {"tokens", tokens}});
  std::string name = flags.output;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const bool is_statistics = name.ends_with(".safetensors");
  Note("Calibrated on " + std::to_string(tokens) + " tokens. Use it as --method '" +
       (is_statistics ? "expectedattentionstats" : "qfilter") + "(file=\"" + flags.output + "\")'" +
       (is_statistics ? "." : ", or with duoattention."));
  return 0;
}

}  // namespace kvsift::cli

#include <algorithm>
#include <cctype>

#include "kvsift/methods.h"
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
  std::string uses;
  for (const MethodInfo& method : ListMethods()) {
    if (method.calibration != (name.ends_with(".safetensors") ? ".safetensors" : ".json")) continue;
    uses += (uses.empty() ? "'" : " or '") + method.name + "(file=\"" + flags.output + "\")'";
  }
  Note("Calibrated on " + std::to_string(tokens) + " tokens. Use it as --method " + uses + ".");
  return 0;
}

}  // namespace kvsift::cli

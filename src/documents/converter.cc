#include "documents/converter.h"

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"

namespace kvsift {

ChildResult Converter::Run(std::vector<std::string> command, size_t most_bytes) const {
  constexpr std::chrono::seconds kTime(120);
  const std::string program = command[0];
  const std::optional<std::string> path = FindProgram(program);
  if (!path) throw InputError(Cat(shown, " needs ", program, ", which is not on the PATH. Install ", package, "."));
  command[0] = *path;
  ChildResult result = RunChild(command, bytes, {kTime, most_bytes, size_t{4} << 30}, stop);
  if (result.end == ChildResult::End::kSucceeded) return result;
  if (result.end == ChildResult::End::kTookTooLong)
    throw InputError(Cat(shown, " took ", program, " more than ", kTime.count(), " s. Split it, or save it as text."));
  if (result.end == ChildResult::End::kWroteTooMuch)
    throw InputError(Cat(shown, " has more text than the limit of ", FormatBytes(most_bytes), ". Split it."));
  if (result.errors.find("Incorrect password") != std::string::npos)
    throw InputError(Cat(shown, " is encrypted. Save a copy that has no password."));
  throw InputError(Cat(shown, " is damaged, encrypted or misnamed (", program, ": ", LastLine(result.errors),
                       "). Save it anew, with no password."));
}

}  // namespace kvsift

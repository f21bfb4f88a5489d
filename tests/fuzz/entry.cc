#include <cstdint>
#include <cstdlib>
#include <map>

#include "fuzz/targets.h"
#include "kvsift/error.h"

/// KVSIFT_FUZZ names the target.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace kvsift::fuzz;
  static const std::map<std::string, void (*)(std::string_view)> targets = {
      {"expression", MethodExpression}, {"cache", SavedCache}, {"side_file", SideFile}, {"request", ServerRequest}};
  static const auto target = targets.at(std::getenv("KVSIFT_FUZZ"));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const kvsift::InputError& error) {
    Require(std::string_view(error.what()).find('\n') == std::string_view::npos, "an error has several lines");
  }
  return 0;
}

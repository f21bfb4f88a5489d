#include "base/strings.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

Method MakeExact(Arguments& arguments) {
  const auto [name, drafter] = arguments.Drafter("press", "recall(decay=0.8)");
  if (drafter.Renumbers()) {
    arguments.Fail(Cat(name, " moves keys to new positions, so its drafts cannot be verified. Use ",
                       "streamingllm(positions=original), finch(rerotate_keys=false) or another method."));
  }
  if (drafter.restoration) arguments.Fail(Cat(name, " adds entries of its own, which move the later positions."));
  Method method = drafter;
  method.verifies = true;
  return method;
}

}  // namespace

MethodSpec ExactSpec() {
  return {"Exact", "Keeps every entry on disk, drafts from what another method keeps, and verifies each draft.",
          "2605.17613", MakeExact};
}

}  // namespace kvsift

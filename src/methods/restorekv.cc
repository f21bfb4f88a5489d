#include "methods/files/restoration_folder.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

Method MakeRestoreKv(Arguments& arguments) {
  const std::string folder = arguments.SideFilePath("The folder of a published RestoreKV adapter.");
  Method method = MakeKvZip(arguments);
  arguments.RequireInputs();
  method.restoration = std::make_shared<Restoration>(
      arguments.model() == nullptr ? Restoration() : LoadRestoration(folder, *arguments.model()));
  return method;
}

}  // namespace

MethodSpec RestoreKvSpec() {
  return {"RestoreKV", "kvzip, with a few trained entries that sum up what goes.", "2608.01247", MakeRestoreKv};
}

}  // namespace kvsift

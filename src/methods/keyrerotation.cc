#include "methods/registry.h"

namespace kvsift {
namespace {

Method MakeKeyRerotation(Arguments& arguments) {
  Method method = arguments.Inner("press");
  if (method.NarrowsKeys()) arguments.Fail("a rotation would refill the channels that think removes.");
  method.positions = Positions::kCompact;
  for (Method& stage : method.stages) stage.positions = Positions::kCompact;
  return method;
}

}  // namespace

MethodSpec KeyRerotationSpec() {
  return {"KeyRerotation", "Gives another method's survivors consecutive positions, so a text may outgrow the context.",
          "", MakeKeyRerotation};
}

}  // namespace kvsift

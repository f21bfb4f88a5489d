#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

Method MakeStreamingLlm(Arguments& arguments) {
  Method method{.scorer = std::make_shared<Recency>(), .protection = {.recent = 1}};
  method.protection.sinks = arguments.Count({"n_sink", "First tokens that always stay.", 4});
  const std::string positions =
      arguments.Choice({"positions", "Compact positions let a text outgrow the context.", "compact", "original"},
                       {"compact", "original"});
  if (positions == "compact") method.positions = Positions::kCompact;
  return method;
}

}  // namespace

MethodSpec StreamingLlmSpec() {
  return {"StreamingLLM", "Keeps the first tokens and the newest.", "2309.17453", MakeStreamingLlm};
}

}  // namespace kvsift

#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

Method Make(Arguments& arguments) {
  return {.scorer = std::make_shared<Recency>(),
          .sinks = arguments.Count({"n_sink", "First tokens that always stay.", 4}),
          .recent = 1};
}

}  // namespace

MethodSpec StreamingLlmSpec() { return {"streamingllm", "Keeps the first tokens and the newest.", "2309.17453", Make}; }

}  // namespace kvsift

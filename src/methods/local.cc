#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

Method MakeLocal(Arguments& arguments) {
  return {.scorer = std::make_shared<Recency>(),
          .schedule = {.decode = DecodeRule::kHoldRatio, .rounding = Rounding::kCeil},
          .protection = {arguments.Sinks(1), 1}};
}

}  // namespace

MethodSpec LocalSpec() {
  return {"Local", "Keeps the first token and the newest, at the same ratio while decoding.", "2407.18121", MakeLocal};
}

}  // namespace kvsift

#include "methods/registry.h"
#include "methods/scorers/mass.h"

namespace kvsift {
namespace {

Method HeavyHitters(Sharing sharing, size_t sinks, std::optional<size_t> recent) {
  return {.scorer = std::make_shared<Mass>(),
          .sharing = sharing,
          .schedule = {.decode = DecodeRule::kHoldRatio, .rounding = Rounding::kCeil},
          .protection = {sinks, recent.value_or(1), recent ? 0 : 0.5}};
}

Method MakeH2o(Arguments& arguments) {
  const auto recent =
      arguments.OptionalCount("recent", "Newest tokens that always stay; none is half of those kept.", 1);
  const size_t sinks = arguments.Sinks(0);
  return HeavyHitters(arguments.SharedHeads(), sinks, recent);
}

}  // namespace

MethodSpec H2oSpec() {
  return {"H2O", "Keeps the newest entries and those that have drawn the most attention.", "2306.14048", MakeH2o};
}

MethodSpec H2oElasticSpec() {
  return {"H2OElastic", "h2o(recent=1, sinks=1, heads=model): the ElasticCache paper's baseline.", "2407.18121",
          [](Arguments& /*arguments*/) { return HeavyHitters(Sharing::kModel, 1, 1); }};
}

}  // namespace kvsift

#include <algorithm>

#include "methods/registry.h"
#include "methods/scorers/recency.h"

namespace kvsift {
namespace {

void AddStage(Method stage, Method& method, Arguments& arguments) {
  const Schedule& schedule = stage.schedule;
  if (!(stage.IsOneRanking() || stage.channels) || stage.restoration || schedule.waits_for_decode ||
      schedule.question_tokens > 0) {
    arguments.Fail("each method must be think, or score each entry of the prompt without a question.");
  }
  if (stage.Renumbers()) method.positions = stage.positions;
  method.protection.sinks = std::max(method.protection.sinks, stage.protection.sinks);
  method.protection.recent = std::max(method.protection.recent, stage.protection.recent);
  method.stages.push_back(std::move(stage));
}

Method MakeComposed(Arguments& arguments) {
  Method method{.scorer = std::make_shared<Recency>()};
  for (Method& stage : arguments.InnerList("presses")) AddStage(std::move(stage), method, arguments);
  if (method.Renumbers() && method.NarrowsKeys())
    arguments.Fail("a rotation would refill the channels that think removes.");
  const auto evicts = [](const Method& stage) { return !stage.channels; };
  const auto has_ratio = [](const Method& stage) { return stage.schedule.own_ratio.has_value(); };
  const auto with_ratio = std::ranges::count_if(method.stages, has_ratio);
  if (with_ratio == std::ranges::count_if(method.stages, evicts)) {
    method.schedule = {.default_ratio = 0, .has_own_rule = true, .takes_size = false};
  } else if (with_ratio > 0) {
    arguments.Fail("give every method a compression_ratio, or none.");
  }
  method.schedule.is_one_shot = method.schedule.has_own_rule || method.NarrowsKeys();
  return method;
}

}  // namespace

MethodSpec ComposedSpec() { return {"Composed", "Applies several methods in turn.", "", MakeComposed}; }

}  // namespace kvsift

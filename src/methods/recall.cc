#include "methods/registry.h"

namespace kvsift {
namespace {

Method MakeRecall(Arguments& arguments) {
  const size_t sinks = arguments.Sinks(4);
  const size_t recent = arguments.Recent(24);
  const double decay = arguments.Number({"decay", "What is left of an entry's score after each pass.", 0.5}, 0, 1);
  const double spread = arguments.Number({"spread", "The share of a score that later entries get.", 0.25}, 0, 1);
  const size_t interval = arguments.Count({"interval", "Outside exact, the most tokens between exact passes.", 64}, 1);
  return {.recall = RecallRules{sinks, recent, static_cast<float>(decay), static_cast<float>(spread), interval}};
}

}  // namespace

MethodSpec RecallSpec() {
  return {"Recall", "Keeps every entry on disk, and in memory those that the latest pass over them all attended to.",
          "", MakeRecall};
}

}  // namespace kvsift

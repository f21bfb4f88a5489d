#include "methods/registry.h"

namespace kvsift {
namespace {

Method MakeSkim(Arguments& arguments) {
  constexpr size_t kMost = 16384;
  const size_t room = arguments.Count({"room", "The most tokens of passages that an answer sees.", 1024}, 32, kMost);
  const size_t window = arguments.Count({"window", "The most tokens that are read as one.", 2048}, 64, kMost);
  const double cutoff =
      arguments.Number({"cutoff", "The share of the best score that a passage needs. 0 fills the room.", 0.3}, 0, 1);
  return {.skim = SkimRules{room, window, static_cast<float>(cutoff)}};
}

}  // namespace

MethodSpec SkimSpec() {
  return {"Skim", "Answers from a text of any length, by the passages that each question attends to.", "2502.12962",
          MakeSkim};
}

}  // namespace kvsift

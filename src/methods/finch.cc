#include "methods/registry.h"
#include "methods/selectors/segments.h"

namespace kvsift {
namespace {

/// The session sizes the ring of queries to the question, and records nothing else in it.
class QuestionAttention final : public Scorer {
 public:
  explicit QuestionAttention(QueryWeight weight) : weight_(weight) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    head.RecentAttention({.tokens = head.size(), .weight = weight_}, scores);
  }

 private:
  QueryWeight weight_;
};

Method MakeFinch(Arguments& arguments) {
  const bool is_kvpress = arguments.is_kvpress();
  Method method{.protection = {.recent = 1}};
  const auto segment = arguments.OptionalCount("chunk_length", "Select within segments of this many entries.", 1);
  if (segment) method.selector = MakeSegmentSelector(*segment, is_kvpress);
  const bool normalizes = arguments.Flag({"normalize_scores", "Weigh each query by the keys that it sees.", true});
  const QueryWeight weight = is_kvpress ? QueryWeight::kEarlierKeys : QueryWeight::kVisibleKeys;
  method.scorer = Needing<QuestionAttention>({.queries = 1}, normalizes ? weight : QueryWeight::kOne);
  if (arguments.Flag({"rerotate_keys", "Give the survivors consecutive positions.", true}))
    method.positions = Positions::kCompact;
  method.sharing = arguments.SharedHeads();

  Schedule& schedule = method.schedule;
  schedule.is_one_shot = arguments.Choice({"mode", "Read in chunks, or all at once as with --chunk 0.", "chunked"},
                                          {"chunked", "oneshot"}) == "oneshot";
  schedule.fills_first =
      arguments.Choice({"schedule", "Carry a share that grows with the text read, or all that fits.", "proportional"},
                       {"proportional", "fill"}) == "fill";
  schedule.question_tokens =
      arguments.Count({"window_size", "With no question, as in `run`: last tokens that stand in for it.", 64}, 1, 4096);
  schedule.default_chunk = is_kvpress ? 0 : 512;
  return method;
}

}  // namespace

MethodSpec FinchSpec() {
  return {"Finch", "Reads in chunks and carries on what the question attends to.", "2408.00167", MakeFinch};
}

}  // namespace kvsift

#include <algorithm>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/selectors/segments.h"

namespace kvsift {
namespace {

/// Scores each segment as if it were the whole text. If that takes queries or inputs, it is done as the segment is
/// read, while they are at hand.
class BySegment final : public Recorder, public LayerScorer {
 public:
  BySegment(Method inner, size_t length) : inner_(std::move(inner)), length_(length) {
    reads_queries = inner_.query_window > 0 || std::ranges::any_of(inner_.recorders, &Recorder::reads_queries);
    reads_inputs = std::ranges::any_of(inner_.recorders, &Recorder::reads_inputs);
    lag = length;
  }

  bool Records() const { return reads_queries || reads_inputs; }

  size_t Reach(TokenRange pending, bool before_cut) const override {
    return before_cut ? pending.end : pending.begin + RoundDown(pending.size(), length_);
  }

  HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const override {
    HeadFloats scores(heads.size());
    for (size_t first = tokens.begin; first < tokens.end; first += length_) {
      std::vector<HeadView> segments;
      for (const HeadView& head : heads)
        segments.push_back(head.Segment(head.SlotsOf({first, std::min(tokens.end, first + length_)})));
      // The size of the coming cut is not known yet.
      Append(segments, {.ratio = inner_.schedule.default_ratio}, scores);
    }
    return scores;
  }

  void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const override {
    HeadFloats scores(heads.size());
    const size_t longest =
        std::ranges::max_element(heads, {}, [](const Ranking& one) { return one.head.size(); })->head.size();
    for (size_t first = 0; !Records() && first < longest; first += length_) {
      std::vector<HeadView> segments;
      for (const Ranking& one : heads) {
        segments.push_back(
            one.head.Segment({std::min(first, one.head.size()), std::min(first + length_, one.head.size())}));
      }
      Append(segments, cut, scores);
    }
    for (size_t i = 0; i < heads.size(); ++i)
      KeepUnknown(Records() ? heads[i].head.Logged(key) : scores[i], heads[i].scores);
  }

 private:
  void Append(std::vector<HeadView>& segments, const Cut& cut, HeadFloats& scores) const {
    for (const auto& recorder : inner_.recorders) {
      const TokenRange tokens = segments[0].tokens();
      HeadFloats logs = recorder->Record(segments, tokens);
      for (size_t i = 0; i < segments.size(); ++i) segments[i].OverrideLog(recorder->key, std::move(logs[i]));
    }
    std::vector<Ranking> rankings;
    rankings.reserve(segments.size());
    for (const HeadView& segment : segments) rankings.push_back({segment, std::vector<float>(segment.size())});
    inner_.scorer->ScoreLayer(rankings, cut);
    PinByScore(rankings, inner_.sinks, inner_.recent);
    for (size_t i = 0; i < rankings.size(); ++i)
      scores[i].insert(scores[i].end(), rankings[i].scores.begin(), rankings[i].scores.end());
  }

  Method inner_;
  size_t length_;
};

Method MakeChunk(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  if (!method.replays.empty() || method.schedule.question_tokens > 0) {
    arguments.Fail("it needs a method that scores without running the model again, as in chunk(keydiff).");
  }
  const size_t length = arguments.Count({"chunk_length", "Tokens in a segment.", 1024}, 1, 65536);
  const auto segments = std::make_shared<BySegment>(method, length);
  segments->key = arguments.LogKey();
  method.scorer = segments;
  method.selector = MakeSegmentSelector(length, arguments.is_kvpress());
  method.recorders.clear();
  if (segments->Records()) method.recorders.push_back(segments);
  return method;
}

}  // namespace

MethodSpec ChunkSpec() {
  return {"Chunk", "Runs another method on each segment alone, so that each keeps its share.", "", MakeChunk};
}

}  // namespace kvsift

#include <algorithm>

#include "methods/algebra.h"
#include "methods/registry.h"
#include "methods/selectors/segments.h"

namespace kvsift {
namespace {

/// Scores each segment as if it were the whole text. If that takes queries or inputs, it is done as the segment is
/// read, while they are at hand.
class BySegment final : public Recorder {
 public:
  BySegment(Method inner, size_t length) : inner_(std::move(inner)) {
    reads_queries = inner_.needs.queries > 0 || std::ranges::any_of(inner_.needs.recorders, &Recorder::reads_queries);
    reads_inputs = std::ranges::any_of(inner_.needs.recorders, &Recorder::reads_inputs);
    lag = length;
  }

  bool Records() const { return reads_queries || reads_inputs; }

  size_t Reach(TokenRange pending, bool before_cut) const override {
    return before_cut ? pending.end : pending.begin + RoundDown(pending.size(), lag);
  }

  HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const override {
    HeadFloats scores(heads.size());
    for (size_t first = tokens.begin; first < tokens.end; first += lag) {
      std::vector<HeadView> segments;
      for (const HeadView& head : heads)
        segments.push_back(head.Segment(head.SlotsOf({first, std::min(tokens.end, first + lag)})));
      // The size of the coming cut is not known yet.
      Append(segments, {.ratio = inner_.schedule.default_ratio}, scores);
    }
    return scores;
  }

  void Append(std::vector<HeadView>& segments, const Cut& cut, HeadFloats& scores) const {
    for (const auto& recorder : inner_.needs.recorders) {
      const TokenRange tokens = segments[0].tokens();
      HeadFloats gathered = recorder->Record(segments, tokens);
      for (size_t i = 0; i < segments.size(); ++i) segments[i].OverrideTable(recorder->key, std::move(gathered[i]));
    }
    std::vector<Ranking> rankings;
    rankings.reserve(segments.size());
    for (const HeadView& segment : segments) rankings.push_back({segment, std::vector<float>(segment.size())});
    inner_.scorer->ScoreLayer(rankings, cut);
    PinByScore(rankings, inner_.protection.sinks, inner_.protection.recent);
    for (size_t i = 0; i < rankings.size(); ++i)
      scores[i].insert(scores[i].end(), rankings[i].scores.begin(), rankings[i].scores.end());
  }

 private:
  Method inner_;
};

class SegmentScores final : public LayerScorer {
 public:
  SegmentScores(std::shared_ptr<const BySegment> segments, const Needs& inner) : segments_(std::move(segments)) {
    needs = inner;
    needs.recorders.assign(segments_->Records() ? 1 : 0, segments_);
  }

  void ScoreLayer(std::span<Ranking> heads, const Cut& cut) const override {
    HeadFloats scores(heads.size());
    const size_t longest =
        std::ranges::max_element(heads, {}, [](const Ranking& one) { return one.head.size(); })->head.size();
    for (size_t first = 0; !segments_->Records() && first < longest; first += segments_->lag) {
      std::vector<HeadView> segments;
      for (const Ranking& one : heads) {
        segments.push_back(
            one.head.Segment({std::min(first, one.head.size()), std::min(first + segments_->lag, one.head.size())}));
      }
      segments_->Append(segments, cut, scores);
    }
    for (size_t i = 0; i < heads.size(); ++i)
      KeepUnknown(segments_->Records() ? heads[i].head.Gathered(segments_->key) : scores[i], heads[i].scores);
  }

 private:
  std::shared_ptr<const BySegment> segments_;
};

Method MakeChunk(Arguments& arguments) {
  Method method = arguments.InnerScores("press");
  if (!method.needs.replays.empty() || method.schedule.question_tokens > 0) {
    arguments.Fail("it needs a method that scores without running the model again, as in chunk(keydiff).");
  }
  const size_t length = arguments.Count({"chunk_length", "Tokens in a segment.", 1024}, 1, 65536);
  const auto segments = std::make_shared<BySegment>(method, length);
  segments->key = arguments.TableKey();
  method.scorer = std::make_shared<SegmentScores>(segments, method.needs);
  method.selector = MakeSegmentSelector(length, arguments.is_kvpress());
  return method;
}

}  // namespace

MethodSpec ChunkSpec() {
  return {"Chunk", "Runs another method on each segment alone, so that each keeps its share.", "", MakeChunk};
}

}  // namespace kvsift

// Sequence::Save and Load. docs/files.md gives the layout.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "runtime/engine.h"
#include "runtime/vision/tile.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::Save(const ByteWriter& out) const {
  out.Array(tokens_);
  if (std::ranges::any_of(tokens_, ImageParts::IsPatch)) {
    images_.Save(out);
    SaveTiles(out, tiles_);
  }
  cache_.Save(out);
  out.Array(pinned_);
  out.Array(turn_end_);
  out.Array(logits_);
  gates_.Save(out);
  for (const size_t number : {template_end_, logged_from_, cut_end_, size_t{static_cast<uint32_t>(first_position_)},
                              static_cast<size_t>(next_position_), passes_since_cut_, round_.steps, round_.layers,
                              size_t{round_.has_gathered}}) {
    out.Number(number);
  }
}

Sequence::Contents Sequence::LoadContents(ByteReader& in, const Model* model) {
  Contents contents{in.Array<Token>("the tokens' count")};
  for (const Token token : contents.tokens)
    RequireSound(model == nullptr || std::cmp_less(token, model->info().vocabulary), "a token");
  if (std::ranges::none_of(contents.tokens, ImageParts::IsPatch)) return contents;
  contents.images = ImageParts::Load(in, contents.tokens,
                                     model != nullptr ? std::optional(model->engine().input_width()) : std::nullopt);
  contents.tiles = LoadTiles(in, contents.tokens.size());
  return contents;
}

void Sequence::Load(ByteReader& in) {
  const size_t vocabulary = model_.info().vocabulary;
  Contents contents = LoadContents(in, &model_);
  tokens_ = std::move(contents.tokens);
  images_ = std::move(contents.images);
  tiles_ = std::move(contents.tiles);
  cache_.Load(in, tokens_.size());
  pinned_ = in.Array<TokenRange>("the pinned ranges' count");
  for (const TokenRange range : pinned_) RequireSound(range.begin <= range.end && range.end <= kMaxTokens, "a pin");
  turn_end_ = in.Array<Token>("the tokens' count");
  for (const Token token : turn_end_) RequireSound(token >= 0 && std::cmp_less(token, vocabulary), "a token");
  logits_ = in.Array<float>("the logits' count");
  RequireSound(logits_.empty() || logits_.size() == vocabulary, "the logits' count");
  RequireSound(std::ranges::all_of(logits_, [](float logit) { return std::isfinite(logit); }), "a logit");
  gates_.Load(in, cache_.head_ids().size());
  template_end_ = in.Number(kMaxTokens, "the template's end");
  logged_from_ = in.Number(tokens_.size(), "the logs' start");
  cut_end_ = in.Number(tokens_.size(), "the last cut");
  first_position_ = static_cast<int32_t>(in.Number(std::numeric_limits<uint32_t>::max(), "the first position"));
  RequireSound(std::cmp_less_equal(-int64_t{first_position_}, tokens_.size()), "the first position");
  next_position_ = static_cast<int32_t>(in.Number(kMaxTokens, "the next position"));
  passes_since_cut_ = in.Number(kMaxTokens, "the steps' count");
  round_.steps = in.Number(kMaxTokens, "a round's steps");
  round_.layers = in.Number(cache_.shape().layers.size(), "a round's layers");
  round_.has_gathered = in.Number(1, "a round's state") == 1;
  RequireSound(first_position_ <= next_position_ && cache_.longest_head() <= ContextUsed(), "the next position");
  RequireSoundHeads();
  RequireSoundLogs();
}

void Sequence::RequireSoundHeads() const {
  const size_t uncut = tokens_.size() - cut_end_;
  for (const HeadId id : cache_.head_ids()) {
    const PagedHead head = cache_.Pages(id);
    RequireSound(uncut <= head.size - head.narrow_pages * kPageEntries, "the last cut");
    RequireSound(uncut == 0 || head.tag(head.size - uncut).source == cut_end_, "the last cut");
  }
}

void Sequence::RequireSoundLogs() const {
  const Method& method = policy_.method;
  for (const auto& [key, log] : cache_.logs()) {
    const auto recorder = std::ranges::find(method.recorders, key, &Recorder::key);
    if (recorder == method.recorders.end()) {
      RequireSound(log.follows_entries, "a log's kind");
      continue;
    }
    RequireSound(log.end <= tokens_.size(), "a log's end");
    for (const HeadId id : cache_.head_ids()) {
      const size_t sums = (*recorder)->Sums(cache_.shape().layers[id.layer]);
      const size_t size = log.heads[id.index].size();
      RequireSound(log.follows_entries == (sums == 0) && (sums == 0 || size == 0 || size == sums), "a log's length");
    }
  }
}

}  // namespace kvsift

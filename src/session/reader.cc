#include "session/reader.h"

#include "base/machine.h"
#include "session/admission.h"
#include "session/exact/spiller.h"
#include "session/planner.h"
#include "session/sparse_reading.h"

namespace kvsift {

void Reader::Admit(Tokens context, Tokens question, size_t pinned) {
  RequireReadable(sequence_, context, question, pinned);
  compressor_.Settle();
  // What opening a saved cache or tokenising has freed would stay resident beside the working set.
  if (cache_.spill() != nullptr) TrimHeap();
}

void Reader::Read(Tokens context, Tokens question, size_t pinned) {
  Admit(context, question, pinned);
  const size_t seen = cache_.tokens_seen();
  if (pinned > 0 && plan().conventions.holds_pins) sequence_.pins.ranges.push_back({seen, seen + pinned});
  if (seen == 0) sequence_.collector.frame.text_start = pinned;
  if (!plan().CutsAfterPrompt()) sequence_.collector.Forget(cache_);
  sequence_.gates = {};
  try {
    plan().TakesQuestion() ? FeedGuided(context, question)
                           : Feed(context, plan().KeepAfterReading(seen + context.size()), true);
  } catch (...) {
    sequence_.pins.Truncate(cache_.tokens_seen());
    sequence_.collector.Truncate(cache_.tokens_seen());
    throw;
  }
  if (plan().TakesQuestion()) cache_.SkipPositions(plan().conventions.question_gap);
  EndPrompt();
  if (!plan().TakesQuestion()) Reader(sequence_, {.stop = observer_.stop}).Append(question);
}

void Reader::Read(Tokens tokens, size_t pinned) {
  const size_t context = tokens.size() - plan().StandInTokens(tokens.size(), pinned);
  Read(tokens.first(context), tokens.subspan(context), pinned == tokens.size() ? context : pinned);
}

void Reader::ReadTurn(Tokens tokens) {
  Admit(tokens, {}, 0);
  const TokenRange judged{sequence_.collector.StartTurn(plan(), cache_), cache_.tokens_seen() + tokens.size()};
  std::optional<size_t> keep = plan().KeepAfterReading(judged.end);
  if (const std::optional<double> ratio = plan().ratio; keep && ratio && plan().conventions.holds_pins) {
    // What must stay comes on top of the ratio, or it would crowd the new text out.
    const size_t unjudged = Excess(cache_.mean_entries(), cache_.tokens_seen() - judged.begin);
    const size_t pinned = sequence_.pins.CountIn(judged);
    keep =
        std::max(*keep, unjudged + pinned + KeptCount(judged.size() - pinned, *ratio, plan().method.schedule.rounding));
  }
  sequence_.gates = {};
  Feed(tokens, keep, true);
  EndPrompt();
}

void Reader::Append(Tokens tokens) {
  if (tokens.empty()) return;
  Admit({}, tokens, 0);
  Feed(tokens, plan().budget, false);
  compressor_.AfterQuestion(tokens.size());
}

void Reader::ReadForAnswer(Tokens context, Tokens question, size_t pinned) {
  const Tokens guide = plan().TakesQuestion() ? question : Tokens();
  if (cache_.tokens_seen() == 0) {
    Read(context, guide, pinned);
  } else if (!guide.empty()) {
    Read({}, guide, 0);
  }
  sequence_.ReserveForAnswer(question.size() - guide.size());
  Reader(sequence_, {.stop = observer_.stop}).Append(question.subspan(guide.size()));
}

Sequence Reader::ForkAs(const Plan& other) {
  const std::optional<size_t> keep =
      other.TakesQuestion() ? std::nullopt : other.KeepAfterReading(cache_.tokens_seen());
  sequence_.collector.Digest(plan(), cache_);
  if (keep) sequence_.collector.Gather(plan(), cache_, other.method.needs, {.keep = *keep}, observer_);
  Sequence fork = sequence_;
  fork.plan = std::make_shared<Plan>(other);
  SignalCollector::KeepOnlyFor(other, fork.cache);
  if (keep) Compressor(fork, observer_.stop).CutDocument(*keep, {});
  Reader(fork, observer_).EndPrompt();
  fork.cache.signals().ResizeRings(other.shape.query_ring, other.shape.input_ring);
  return fork;
}

void Reader::InChunks(Tokens tokens, size_t size, const std::function<void(Tokens, size_t)>& read) {
  if (plan().is_endless()) size = std::min(size, plan().endless_stride);
  for (size_t begin = 0, end = 0; begin < tokens.size(); begin = end) {
    end = begin + cache_.images().Boundary(tokens.subspan(begin), std::min(tokens.size() - begin, size));
    compressor_.MakeRoom();
    read(tokens.subspan(begin, end - begin), end);
  }
}

void Reader::Run(Tokens tokens, bool records, const std::function<void(size_t)>& on_batch) {
  // The tokens before this one add no attention mass.
  size_t first_with_mass = plan().method.needs.mass == MassOf::kAllQueries ? 0 : tokens.size();
  if (plan().method.needs.mass == MassOf::kLastQueries && cache_.tokens_seen() > 0) --first_with_mass;
  SparseReading sparse(sequence_);
  for (size_t done = 0; done < tokens.size();) {
    if (observer_.stop.stop_requested()) throw Cancelled();
    const bool has_mass = done >= first_with_mass;
    size_t most = std::min(plan().engine().micro_batch(), sparse.Prepare(tokens.size() - done));
    most = std::min(most, Spiller(sequence_).ReadingLength(tokens.size() - done));
    size_t count = cache_.images().Batch(tokens.first(has_mass ? tokens.size() : first_with_mass).subspan(done), most);
    if (records) count = sequence_.collector.MakeRoomInRings(plan(), cache_, count);
    const Purpose purpose = done + count < tokens.size() ? Purpose::kWithinText : Purpose::kBeforeAnswer;
    PassShare share = sequence_.OpenPass(tokens.subspan(done, count), {records, has_mass}, purpose);
    sparse.Apply(share);
    plan().engine().Forward(share, observer_.stop);
    done += count;
    if (done == tokens.size()) Spiller(sequence_).Settle();
    if (on_batch) on_batch(done);
  }
}

void Reader::Report(size_t done, size_t total) const {
  if (observer_.on_progress) observer_.on_progress(done, total);
}

void Reader::Feed(Tokens tokens, std::optional<size_t> keep, bool is_document) {
  const size_t total = tokens.size();
  const size_t size = keep && plan().chunk > 0 ? plan().chunk : total;
  // To read the whole text again at the end is half of the work.
  const bool is_one_chunk = total <= size && (!plan().is_endless() || total <= plan().endless_stride);
  const size_t read_share = keep && is_one_chunk && plan().Rereads() ? total / 2 : total;
  const auto on_cut_progress = [&](size_t done, size_t of) {
    if (read_share < total) Report(read_share + (total - read_share - 1) * done / of, total);
  };
  InChunks(tokens, size, [&](Tokens chunk, size_t end) {
    Run(chunk, keep || plan().CutsAfterPrompt(), [&](size_t in_chunk) {
      const size_t done = end - chunk.size() + in_chunk;
      if (keep && done == total && is_document) {
        compressor_.CutDocument(*keep, on_cut_progress);
      } else if (keep && done == end) {
        compressor_.CutTo(*keep, done == total ? Moment::kPromptEnd : Moment::kChunk);
      }
      Report(done == total ? total : done * read_share / total, total);
    });
  });
}

void Reader::FeedGuided(Tokens context, Tokens question) {
  sequence_.plan = std::make_shared<Plan>(PlanForQuestion(plan(), question.size()));
  cache_.signals().ResizeRings(question.size(), 0);
  const size_t carried = cache_.mean_entries();
  const std::optional<size_t> keep = plan().KeepAfterReading(cache_.tokens_seen() + context.size() + question.size());
  if (!keep || plan().chunk == 0 || *keep >= carried + context.size() + question.size()) {
    std::vector<Token> whole(context.begin(), context.end());
    whole.insert(whole.end(), question.begin(), question.end());
    Feed(whole, plan().chunk == 0 ? keep : std::nullopt, false);
    return;
  }
  const size_t share = Excess(*keep, question.size());
  InChunks(context, plan().chunk, [&](Tokens chunk, size_t end) {
    Run(chunk, false);
    const size_t earned = DivideUp(share * (carried + end), carried + context.size());
    Probe(question, plan().method.schedule.fills_first ? share : earned);
    Report(end, context.size());
  });
  if (context.empty()) Probe(question, share);
  Run(question, false);
}

void Reader::Probe(Tokens question, size_t keep) {
  if (cache_.mean_entries() <= keep) return;
  const auto take_back = [this, before = cache_.tokens_seen()](TokenCache::Bounded& bounded) {
    if (cache_.tokens_seen() > before) sequence_.logits.clear();
    cache_.Retract(cache_.tokens_seen() - before);
    cache_.Restore(std::move(bounded));
  };
  TokenCache::Bounded bounded = cache_.ForkBounded();
  try {
    Run(question, true);
    compressor_.CutByProbe(keep + question.size());
  } catch (...) {
    take_back(bounded);
    throw;
  }
  take_back(bounded);
  compressor_.Renumber(Moment::kPromptEnd);
}

void Reader::EndPrompt() {
  // The scores of a long text can take a quarter as much as a small cache does.
  if (!cache_.is_whole()) TrimHeap();
  sequence_.collector.EndPrompt(plan(), cache_);
}

}  // namespace kvsift

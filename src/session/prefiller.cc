#include "session/prefiller.h"

#include "cache/full/moved_entries.h"
#include "platform/machine.h"
#include "session/admission.h"
#include "session/planner.h"
#include "session/residency.h"

namespace kvsift {

Passes Prefiller::Admit(Tokens context, Tokens question, size_t pinned) {
  RequireReadable(sequence_, context, question, pinned);
  co_yield compressor_.Settle();
  if (role_ == TokenRole::kPrompt && sequence_.HasReplyEntries()) co_yield RereadReply();
  // What opening a saved cache or tokenising has freed would stay resident beside the working set.
  if (cache_.full().streamed() > 0) TrimHeap();
}

Passes Prefiller::RereadReply() {
  sequence_.DropWorkingSet();
  // So that a failure loses no token, unless that would take more than a quarter of the memory.
  std::optional<Sequence> before;
  if (4 * (plan().spill ? cache_.own_bytes() : cache_.bytes()) <= cache_.ledger()->limit()) before = sequence_;
  const std::vector<Token> tokens = cache_.tokens();
  const Pins pins = sequence_.pins;
  if (!sequence_.RewindBeforeReply()) co_return;
  try {
    Prefiller prefiller(sequence_);
    const Tokens rest = Tokens(tokens).subspan(cache_.tokens_seen());
    Passes reading =
        rest.size() == tokens.size() ? prefiller.Read(rest, 0) : prefiller.Append(rest, Purpose::kWithinText);
    co_yield std::move(reading);
  } catch (...) {
    if (before) sequence_ = std::move(*before);
    throw;
  }
  sequence_.pins = pins;
}

Passes Prefiller::Read(Tokens context, Tokens question, size_t pinned) {
  co_yield Admit(context, question, pinned);
  const size_t seen = cache_.tokens_seen();
  if (pinned > 0 && plan().conventions.holds_pins) sequence_.pins.ranges.push_back({seen, seen + pinned});
  if (seen == 0) sequence_.collector.frame.text_start = pinned;
  if (!plan().CutsAfterPrompt()) sequence_.collector.Forget(cache_);
  sequence_.gates = {};
  try {
    if (plan().TakesQuestion()) {
      co_yield FeedGuided(context, question);
    } else {
      co_yield Feed(context, plan().KeepAfterReading(seen + context.size()), true);
    }
  } catch (...) {
    sequence_.pins.Truncate(cache_.tokens_seen());
    sequence_.collector.Truncate(cache_.tokens_seen());
    throw;
  }
  if (plan().TakesQuestion()) cache_.SkipPositions(plan().conventions.question_gap);
  EndPrompt();
  if (!plan().TakesQuestion()) co_yield Prefiller(sequence_).Append(question);
}

Passes Prefiller::Read(Tokens tokens, size_t pinned) {
  const size_t context = tokens.size() - plan().StandInTokens(tokens.size(), pinned);
  return Read(tokens.first(context), tokens.subspan(context), pinned == tokens.size() ? context : pinned);
}

Passes Prefiller::ReadTurn(Tokens tokens) {
  co_yield Admit(tokens, {}, 0);
  const TokenRange judged{sequence_.collector.StartTurn(plan(), cache_), cache_.tokens_seen() + tokens.size()};
  std::optional<size_t> keep = plan().KeepAfterReading(judged.end);
  if (const std::optional<double> ratio = plan().ratio; keep && ratio && plan().conventions.holds_pins) {
    // What must stay comes on top of the ratio, or it would crowd the new text out.
    const size_t unjudged = SaturatingSub(cache_.heads().mean_entries(), cache_.tokens_seen() - judged.begin);
    const size_t pinned = sequence_.pins.CountIn(judged);
    keep =
        std::max(*keep, unjudged + pinned + KeptCount(judged.size() - pinned, *ratio, plan().method.schedule.rounding));
  }
  sequence_.gates = {};
  co_yield Feed(tokens, keep, true);
  EndPrompt();
}

Passes Prefiller::Append(Tokens tokens, Purpose last) {
  if (tokens.empty()) co_return;
  co_yield Admit({}, tokens, 0);
  co_yield Feed(tokens, plan().budget, false, last);
  co_yield compressor_.AfterQuestion(tokens.size());
}

Passes Prefiller::AppendMoved(const Sequence& from, TokenRange tokens) {
  const Tokens text = from.cache.tokens();
  co_yield Admit({}, text.subspan(tokens.begin, tokens.size()), 0);
  sequence_.exact_tokens = std::min(sequence_.exact_tokens, cache_.tokens_seen());
  sequence_.logits.clear();
  while (tokens.size() > 0) {
    const size_t most = std::min(kSpanTokens, Residency(sequence_).BatchTokens(tokens.size(), Purpose::kWithinText));
    const TokenRange some{tokens.begin, std::min(tokens.end, tokens.begin + most)};
    BatchItem item{.cache = &cache_, .tokens = some.size()};
    co_yield Residency(sequence_).Prepare(item, Purpose::kWithinText);
    sequence_.DropWorkingSet();
    sequence_.Append(text.subspan(some.begin, some.size()), {}, TokenRole::kPrompt);
    try {
      co_yield [&] { CopyMoved(from.cache, some, cache_); };
    } catch (...) {
      cache_.Retract(some.size());
      throw;
    }
    cache_.Commit();
    tokens.begin = some.end;
  }
}

Passes Prefiller::ReadForAnswer(Tokens context, Tokens question, size_t pinned) {
  const Tokens guide = plan().TakesQuestion() ? question : Tokens();
  if (cache_.tokens_seen() == 0) {
    co_yield Read(context, guide, pinned);
  } else if (!guide.empty()) {
    co_yield Read({}, guide, 0);
  }
  sequence_.ReserveForAnswer(question.size() - guide.size());
  co_yield Prefiller(sequence_).Append(question.subspan(guide.size()));
}

Sequence Prefiller::ForkAs(const Plan& other, const std::stop_token& stop) {
  const std::optional<size_t> keep =
      other.TakesQuestion() ? std::nullopt : other.KeepAfterReading(cache_.tokens_seen());
  sequence_.collector.Digest(plan(), cache_);
  if (keep) Drive(sequence_.collector.Gather(plan(), cache_, other.method.needs, {.keep = *keep}, on_progress_), stop);
  Sequence fork = sequence_;
  fork.plan = std::make_shared<Plan>(other);
  SignalCollector::KeepOnlyFor(other, fork.cache);
  if (keep) Drive(Compressor(fork).CutDocument(*keep, {}), stop);
  Prefiller(fork).EndPrompt();
  fork.cache.heads().signals().ResizeRings(other.shape.query_ring, other.shape.input_ring);
  return fork;
}

Prefiller::Tokens Prefiller::NextChunk(Tokens tokens, size_t size) {
  if (plan().is_endless()) size = std::min(size, plan().endless_stride);
  compressor_.MakeRoom();
  return tokens.first(cache_.images().Boundary(tokens, std::min(tokens.size(), size)));
}

Passes Prefiller::RunBatches(Tokens tokens, bool records, Progress on_batch, Purpose last) {
  // The tokens before this one add no attention mass.
  size_t first_with_mass = plan().method.needs.mass == MassOf::kAllQueries ? 0 : tokens.size();
  if (plan().method.needs.mass == MassOf::kLastQueries && cache_.tokens_seen() > 0) --first_with_mass;
  for (size_t done = 0; done < tokens.size();) {
    const bool has_mass = done >= first_with_mass;
    const size_t most =
        std::min(plan().engine().micro_batch(), Residency(sequence_).BatchTokens(tokens.size() - done, last));
    size_t count = cache_.images().Batch(tokens.first(has_mass ? tokens.size() : first_with_mass).subspan(done), most);
    if (records) count = sequence_.collector.MakeRoomInRings(plan(), cache_, count);
    const Purpose purpose = done + count < tokens.size() ? Purpose::kWithinText : last;
    co_yield sequence_.Pass(tokens.subspan(done, count), {records, has_mass}, purpose, role_);
    done += count;
    if (on_batch) on_batch(done, tokens.size());
  }
  co_yield Residency(sequence_).Settle();
}

void Prefiller::Report(size_t done, size_t total) const {
  if (on_progress_) on_progress_(done, total);
}

Passes Prefiller::Feed(Tokens tokens, std::optional<size_t> keep, bool is_document, Purpose last) {
  const size_t total = tokens.size();
  const size_t size = keep && plan().chunk > 0 ? plan().chunk : total;
  // To read the whole text again at the end is half of the work.
  const bool is_one_chunk = total <= size && (!plan().is_endless() || total <= plan().endless_stride);
  const size_t read_share = keep && is_one_chunk && plan().Rereads() ? total / 2 : total;
  const auto on_cut_progress = [&](size_t done, size_t of) {
    if (read_share < total) Report(read_share + (total - read_share - 1) * done / of, total);
  };
  for (size_t done = 0; done < total;) {
    const Tokens chunk = NextChunk(tokens.subspan(done), size);
    const auto on_batch = [&](size_t in_chunk, size_t of) {
      if (in_chunk < of) Report((done + in_chunk) * read_share / total, total);
    };
    co_yield RunBatches(chunk, keep || plan().CutsAfterPrompt(), on_batch, last);
    done += chunk.size();
    if (keep && done == total && is_document) {
      co_yield compressor_.CutDocument(*keep, on_cut_progress);
    } else if (keep) {
      co_yield compressor_.CutTo(*keep, done == total ? Moment::kPromptEnd : Moment::kChunk);
    }
    Report(done == total ? total : done * read_share / total, total);
  }
}

Passes Prefiller::FeedGuided(Tokens context, Tokens question) {
  sequence_.plan = std::make_shared<Plan>(PlanForQuestion(plan(), question.size()));
  cache_.heads().signals().ResizeRings(question.size(), 0);
  const size_t carried = cache_.heads().mean_entries();
  const std::optional<size_t> keep = plan().KeepAfterReading(cache_.tokens_seen() + context.size() + question.size());
  if (!keep || plan().chunk == 0 || *keep >= carried + context.size() + question.size()) {
    std::vector<Token> whole(context.begin(), context.end());
    whole.insert(whole.end(), question.begin(), question.end());
    co_yield Feed(whole, plan().chunk == 0 ? keep : std::nullopt, false);
    co_return;
  }
  const size_t share = SaturatingSub(*keep, question.size());
  for (size_t end = 0; end < context.size();) {
    const Tokens chunk = NextChunk(context.subspan(end), plan().chunk);
    co_yield RunBatches(chunk, false);
    end += chunk.size();
    const size_t earned = DivideUp(share * (carried + end), carried + context.size());
    co_yield Probe(question, plan().method.schedule.fills_first ? share : earned);
    Report(end, context.size());
  }
  if (context.empty()) co_yield Probe(question, share);
  co_yield RunBatches(question, false);
}

Passes Prefiller::Probe(Tokens question, size_t keep) {
  if (cache_.heads().mean_entries() <= keep) co_return;
  const auto take_back = [this, before = cache_.tokens_seen()](TokenCache::Bounded& bounded) {
    if (cache_.tokens_seen() > before) sequence_.logits.clear();
    cache_.Retract(cache_.tokens_seen() - before);
    cache_.Restore(std::move(bounded));
  };
  TokenCache::Bounded bounded = cache_.bounded();
  try {
    co_yield RunBatches(question, true);
    co_yield compressor_.CutByProbe(keep + question.size());
  } catch (...) {
    take_back(bounded);
    throw;
  }
  take_back(bounded);
  compressor_.Renumber(Moment::kPromptEnd);
}

void Prefiller::EndPrompt() {
  // The scores of a long text can take a quarter as much as a small cache does.
  if (cache_.heads().uncut_from() > 0) TrimHeap();
  sequence_.collector.EndPrompt(plan(), cache_);
}

}  // namespace kvsift

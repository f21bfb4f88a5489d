#include "session/drafting/drafter.h"

#include <algorithm>

#include "session/residency.h"

namespace kvsift {
namespace {

/// With the entries that wait for their page to fill, a round stays within kRoundRoom.
constexpr size_t kLongestRound = kRoundRoom - kPageEntries;
/// Each of a hybrid's rounds that ends in a rejected token is run again in the next, until this many tokens are owed.
constexpr size_t kMostOwed = kLongestRound / 2;
/// A token adds about this share of a step to a pass, so a quoted one that is less likely to count is not worth it.
constexpr double kLeastQuoteChance = 0.4;
/// Where a fork could draft instead, a quotation must be about as good.
constexpr double kLeastChanceOverFork = 0.85;

/// Whether the heads hold a part of the full cache to draft from.
bool CanDraft(const Sequence& sequence) {
  const Plan& plan = *sequence.plan;
  const EvictingCache& heads = sequence.cache.heads();
  return plan.verifies &&
         (plan.recalls() ? sequence.working_set.is_chosen() : !heads.is_whole() || heads.uncut_from() > 0);
}

/// Not for exact(METHOD), whose share of accepted drafts is METHOD's quality; nor for a hybrid, which would have to run
/// its tokens again after each rejected token.
bool MayQuote(const Sequence& sequence) {
  const Plan& plan = *sequence.plan;
  return plan.shape.bounded.recurrent_bytes == 0 && plan.IsLossless() && plan.verifies == plan.recalls();
}

size_t RoomForRound(const Sequence& sequence) {
  const Plan& plan = *sequence.plan;
  const TokenCache& cache = sequence.cache;
  // In memory, it stays within the page that a step would write, and so needs no more bytes.
  const bool has_room = CanDraft(sequence) || cache.full().streamed() > 0;
  size_t room = std::min({has_room ? kLongestRound : kPageEntries - cache.tokens_seen() % kPageEntries,
                          plan.engine().micro_batch(), SaturatingSub(plan.context(), cache.context_used())});
  if (plan.budget) room = std::min(room, SaturatingSub(*plan.budget + plan.round_room, cache.heads().mean_entries()));
  return std::max<size_t>(room, 1);
}

/// The match of the sequence's tokens and then `newest`, if it is worth quoting from.
Lookup::Match MatchToQuote(const Sequence& sequence, const Decoder& decoder, std::span<const Token> newest) {
  if (!decoder.lookup || !MayQuote(sequence)) return {};
  const Lookup::Match match = Lookup::Find(sequence.cache.tokens(), newest);
  const double least = CanDraft(sequence) ? kLeastChanceOverFork : kLeastQuoteChance;
  return decoder.lookup->Chance(match.length) >= least ? match : Lookup::Match();
}

/// The tokens that the decoder has drawn and the sequence lacks, and then drafted ones.
class Draft {
 public:
  Draft(Sequence& sequence, Decoder& decoder)
      : sequence_(sequence), decoder_(decoder), start_(sequence.cache.tokens_seen()), most_(RoomForRound(sequence)) {
    const std::span<const Token> owed = decoder_.Owed(start_);
    owed_ = std::min(owed.size(), most_);
    tokens_.assign(owed.begin(), owed.begin() + static_cast<ptrdiff_t>(owed_));
    most_ = owed_ >= kMostOwed ? owed_ : std::min(most_, owed_ + decoder_.TokensLeft(most_));
  }

  Passes Propose() {
    if (tokens_.size() == most_ || Quote() || !CanDraft(sequence_)) co_return;
    Engine& engine = sequence_.plan->engine();
    const FullCache& full = sequence_.cache.full();
    const auto bytes = [&](size_t entries) {
      return static_cast<double>(entries * sequence_.plan->shape.page_row_bytes());
    };
    const auto weights = static_cast<double>(engine.info().weight_bytes * kPageEntries);
    const PassBytes pass{bytes(full.streamed()) / weights, bytes(full.size()) / weights};
    TokenCache fork = sequence_.cache.WithoutFull();
    Sampler sampler = decoder_.sampler();
    std::vector<float> logits;
    for (size_t count = owed_;; count = 1) {
      fork.Append(std::span(tokens_).last(count));
      const BatchItem item{&fork, count, &logits};
      co_yield ForwardPass{&engine, {&item, 1}, TokenRole::kDraft, &draft_seconds_};
      const Token token = sampler.Next(logits);
      if (engine.vocabulary().EndsGeneration(token)) co_return;
      tokens_.push_back(token);
      kinds_.push_back(DraftPace::KindOf(token, logits));
      survival_ *= sequence_.pace.Acceptance(kinds_.back());
      if (tokens_.size() == most_ || Quote() || !sequence_.pace.GoesOn(kinds_.size(), survival_, pass)) co_return;
    }
  }

  /// Draws the real tokens, and takes back what was drafted wrongly.
  Passes Verify() {
    TokenCache& cache = sequence_.cache;
    std::optional<TokenCache::Bounded> before;  // A hybrid's state, to go back to.
    std::vector<float> logits;
    if (!kinds_.empty() && cache.recurrent() != nullptr) {
      before = cache.bounded();
      logits = sequence_.logits;
    }
    const std::function<bool(std::span<const float>)> accepts = std::bind_front(&Draft::Accepts, this);
    BatchItem item{&cache, tokens_.size(), &sequence_.logits};
    co_yield Residency(sequence_).Prepare(item, Purpose::kStep);
    item.tentative = item.drafted = drafted();
    item.accepts = &accepts;
    sequence_.Append(tokens_, PrepareRecording(sequence_, tokens_.size()), TokenRole::kReply);
    double seconds = 0;
    co_yield ForwardPass{&sequence_.plan->engine(), {&item, 1}, TokenRole::kReply, &seconds};

    decoder_.drafts.drafted += drafted();
    sequence_.pace.NoteRound(kinds_.size(), std::min(accepted_, kinds_.size()) + 1, draft_seconds_, seconds);
    if (before && accepted_ < kinds_.size()) {
      cache.Retract(tokens_.size());
      cache.Restore(std::move(*before));
      sequence_.logits = std::move(logits);
      co_return;
    }
    before.reset();
    cache.Retract(drafted() - accepted_);
    cache.Commit();  // A window may have kept an old page for the draft's sake.
    co_yield AfterSteps(sequence_, owed_ + accepted_);
  }

 private:
  size_t drafted() const { return tokens_.size() - owed_; }

  /// Ends the draft with what followed an earlier match of its tokens, if that is likely enough.
  bool Quote() {
    const Lookup::Match match = MatchToQuote(sequence_, decoder_, tokens_);
    const Vocabulary& vocabulary = sequence_.plan->engine().vocabulary();
    matched_ = match.length;
    double survival = survival_;
    for (size_t length = match.length; const Token token : match.sequel) {
      if (!decoder_.lookup || tokens_.size() == most_ || ImageParts::IsPatch(token) || vocabulary.EndsGeneration(token))
        break;
      survival *= decoder_.lookup->Chance(length++);
      if (survival < kLeastQuoteChance) break;
      tokens_.push_back(token);
    }
    return drafted() > kinds_.size();
  }

  bool Accepts(std::span<const float> logits) {
    const std::optional<Token> token = decoder_.NextWithinPass(logits, start_ + owed_ + accepted_);
    const bool is_accepted = token == tokens_[owed_ + accepted_];
    // A stop string says nothing of the draft.
    if (token || decoder_.stop() == StopReason::kEndOfText) {
      if (accepted_ < kinds_.size()) {
        sequence_.pace.NoteVerdict(kinds_[accepted_], is_accepted);
      } else if (decoder_.lookup) {
        decoder_.lookup->NoteVerdict(matched_ + accepted_ - kinds_.size(), is_accepted);
      }
      ++(is_accepted ? decoder_.drafts.accepted : decoder_.drafts.rejected);
    }
    accepted_ += is_accepted ? 1 : 0;
    return is_accepted;
  }

  Sequence& sequence_;
  Decoder& decoder_;
  size_t start_;  // The sequence's length before the round.
  size_t most_;
  std::vector<Token> tokens_;
  size_t owed_;
  std::vector<size_t> kinds_;  // Of the fork's tokens. Any later ones are quoted.
  size_t matched_ = 0;         // The length of the match before the first of those.
  size_t accepted_ = 0;
  double survival_ = 1;
  double draft_seconds_ = 0;
};

}  // namespace

bool GainsByRound(const Sequence& sequence, const Decoder& decoder, bool is_alone) {
  if (CanDraft(sequence)) return true;
  const std::span<const Token> owed = decoder.Owed(sequence.cache.tokens_seen());
  return (is_alone || sequence.cache.full().streamed() > 0) && MatchToQuote(sequence, decoder, owed).length > 0;
}

Passes Round(Sequence& sequence, Decoder& decoder) {
  Draft draft(sequence, decoder);
  try {
    co_yield draft.Propose();
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a draft only saves time, so its failure ends the draft.
  }
  co_yield draft.Verify();
}

}  // namespace kvsift

#include "session/exact/draft.h"

#include <deque>
#include <utility>

#include "base/stopwatch.h"
#include "session/compressor.h"
#include "session/exact/spiller.h"

namespace kvsift {
namespace {

/// With the entries that wait for their page to fill, a round stays within kRoundRoom.
constexpr size_t kLongestRound = kRoundRoom - kPageEntries + 1;

/// Each of a hybrid's rounds that ends in a wrong guess is run again in the next, until this many tokens are owed.
constexpr size_t kMostOwed = kLongestRound / 2;

/// A token adds about this share of a step to a pass, so a quoted one that is less likely to count is not worth it.
constexpr double kLeastQuoteChance = 0.4;
/// Where a fork could guess instead, a quotation must be about as good.
constexpr double kLeastChanceOverFork = 0.85;

size_t RoomForRound(const Sequence& sequence) {
  const Plan& plan = *sequence.plan;
  // In memory, it stays within the page that a step would write, and so needs no more bytes.
  const size_t longest =
      sequence.cache.spill() != nullptr ? kLongestRound : kPageEntries - sequence.cache.tokens_seen() % kPageEntries;
  size_t room = std::min(longest, Excess(plan.context(), sequence.cache.context_used()));
  if (plan.budget) room = std::min(room, Excess(*plan.budget + plan.round_room, sequence.cache.mean_entries()));
  return std::max<size_t>(room, 1);
}

/// Not for exact(METHOD), whose share of accepted drafts is METHOD's quality; nor for a hybrid, which would have to run
/// its tokens again after each wrong guess.
bool MayQuote(const Sequence& sequence) {
  const Plan& plan = *sequence.plan;
  if (plan.shape.bounded.recurrent_bytes > 0) return false;
  if (plan.method.Spills()) return plan.verifies && plan.method.recall;
  return plan.method.KeepsAllInMemory() && !plan.CutsAfterPrompt() && sequence.IsExact();
}

/// The match of the sequence's tokens and then `newest`, if it is worth quoting from.
Lookup::Match MatchToQuote(const Sequence& sequence, const Decoder& decoder, std::span<const Token> newest) {
  if (!decoder.lookup || !MayQuote(sequence)) return {};
  const Lookup::Match match = Lookup::Find(sequence.cache.tokens(), newest);
  const double least = sequence.cache.spill() != nullptr ? kLeastChanceOverFork : kLeastQuoteChance;
  return decoder.lookup->Chance(match.length) >= least ? match : Lookup::Match();
}

/// A draft only saves time, so its failure ends the guessing and no more.
void GuessTogether(std::deque<Draft>& drafts, Engine& engine, const std::stop_token& stop) {
  try {
    for (Draft& draft : drafts) draft.StartGuessing(stop);
    for (std::vector<PassShare> shares; std::ranges::any_of(drafts, &Draft::is_guessing); shares.clear()) {
      if (stop.stop_requested()) throw Cancelled();
      for (Draft& draft : drafts) {
        if (draft.is_guessing()) shares.push_back(draft.OpenStep());
      }
      engine.Forward(shares, stop);
      for (Draft& draft : drafts) {
        if (draft.is_guessing()) draft.Guess();
      }
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    for (Draft& draft : drafts) draft.StopGuessing();
  }
}

}  // namespace

Draft::Draft(Turn turn, size_t most)
    : sequence_(*turn.sequence),
      decoder_(*turn.decoder),
      start_(sequence_.cache.tokens_seen()),
      most_(std::min(most, RoomForRound(sequence_))),
      accepts_(std::bind_front(&Draft::Accepts, this)) {
  const std::span<const Token> owed = decoder_.Owed(start_);
  owed_ = std::min(owed.size(), most_);
  tokens_.assign(owed.begin(), owed.begin() + static_cast<ptrdiff_t>(owed_));
  most_ = owed_ >= kMostOwed ? owed_ : std::min(most_, owed_ + decoder_.TokensLeft(most_));
}

void Draft::StartGuessing(const std::stop_token& stop) {
  if (tokens_.size() == most_ || Quote() || sequence_.cache.spill() == nullptr) return;
  if (sequence_.plan->recalls() && !sequence_.working_set.is_chosen()) return;
  sampler_ = std::make_unique<Sampler>(decoder_.sampler());
  fork_ = std::make_unique<TokenCache>(sequence_.cache);
  fork_->signals().DropNotes();
  if (owed_ == 1) return;
  fork_->Append(std::span(tokens_).first(owed_ - 1));
  sequence_.plan->engine().Forward({fork_.get(), owed_ - 1}, stop);
}

PassShare Draft::OpenStep() {
  fork_->Append({&tokens_.back(), 1});
  return {fork_.get(), 1, &logits_};
}

void Draft::Guess() {
  const Token token = sampler_->Next(logits_);
  if (sequence_.plan->engine().vocabulary().EndsGeneration(token)) return StopGuessing();
  tokens_.push_back(token);
  kinds_.push_back(DraftPace::KindOf(token, logits_));
  survival_ *= sequence_.pace.Acceptance(kinds_.back());
  const double disk_share = static_cast<double>(sequence_.cache.spill()->bytes()) /
                            static_cast<double>(sequence_.plan->model.info().weight_bytes);
  if (tokens_.size() == most_ || Quote() || !sequence_.pace.GoesOn(survival_, disk_share)) StopGuessing();
}

bool Draft::Quote() {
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
  return guesses() > kinds_.size();
}

void Draft::StopGuessing() {
  fork_.reset();
  sampler_.reset();
}

PassShare Draft::OpenPass() {
  if (!kinds_.empty() && sequence_.plan->shape.bounded.recurrent_bytes > 0) {
    before_ = sequence_.cache.ForkBounded();
    logits_ = sequence_.logits;
  }
  PassShare share = sequence_.OpenPass(tokens_, PrepareRecording(sequence_, tokens_.size()), Purpose::kStep);
  share.tentative = share.drafted = guesses();
  share.accepts = &accepts_;
  return share;
}

bool Draft::Accepts(std::span<const float> logits) {
  const std::optional<Token> token = decoder_.NextWithinPass(logits, start_ + owed_ + accepted_);
  const bool is_accepted = token == tokens_[owed_ + accepted_];
  // A stop string says nothing of the guess.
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

void Draft::Close(double draft_seconds, double pass_seconds, const std::stop_token& stop) {
  decoder_.drafts.drafted += guesses();
  sequence_.pace.NoteRound(kinds_.size(), std::min(accepted_, kinds_.size()) + 1, draft_seconds, pass_seconds);
  if (before_ && accepted_ < kinds_.size()) {
    sequence_.cache.Retract(tokens_.size());
    sequence_.cache.Restore(std::move(*before_));
    sequence_.logits = std::move(logits_);
    return;
  }
  before_.reset();
  sequence_.cache.Retract(guesses() - accepted_);
  sequence_.cache.Commit();  // A window may have kept an old page for the guesses' sake.
  AfterSteps(sequence_, owed_ + accepted_, stop);
}

bool IsQuoting(Turn turn) {
  const Sequence& sequence = *turn.sequence;
  return MatchToQuote(sequence, *turn.decoder, turn.decoder->Owed(sequence.cache.tokens_seen())).length > 0;
}

void RunRound(std::span<const Turn> turns, const std::stop_token& stop) {
  Engine& engine = turns[0].sequence->plan->engine();
  std::deque<Draft> drafts;
  for (const Turn& turn : turns) {
    Spiller(*turn.sequence).Fit();
    drafts.emplace_back(turn, std::min(kMaxPassOutputs, engine.micro_batch()) / turns.size());
  }
  const Stopwatch guessing;
  GuessTogether(drafts, engine, stop);
  const double draft_seconds = guessing.seconds();

  std::vector<PassShare> shares;
  shares.reserve(drafts.size());
  try {
    for (Draft& draft : drafts) shares.push_back(draft.OpenPass());
  } catch (...) {
    for (const PassShare& share : shares) share.cache->Retract(share.tokens);
    throw;
  }
  const Stopwatch watch;
  engine.Forward(shares, stop);
  // Every wrong guess must go, whatever becomes of another sequence.
  std::exception_ptr failure = nullptr;
  for (const double seconds = watch.seconds(); Draft& draft : drafts) {
    try {
      draft.Close(draft_seconds, seconds, stop);
    } catch (...) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kvsift

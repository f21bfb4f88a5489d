#include "session/drafting/tree_grower.h"

#include <limits>
#include <utility>

namespace kvsift {
namespace {

constexpr size_t kMostLeaves = 4;
constexpr size_t kMostQuoted = 16;
/// The pages of each head that a leaf may come to hold alone.
constexpr size_t kLeafPages = 2;

}  // namespace

GuessedNodes AddGuess(Draft& draft, size_t parent, const Sampler::Guess& guess, const DraftPace& pace,
                      const Vocabulary& vocabulary) {
  const DraftPace::Chances chances = pace.ChancesOf(guess.sureness);
  GuessedNodes added;
  if (!vocabulary.EndsGeneration(guess.token))
    added.token = draft.Add({guess.token, parent, Draft::Origin::kGuess, guess.sureness, chances.token});
  if (guess.rival && draft.terms().branches > 0 && !vocabulary.EndsGeneration(*guess.rival))
    added.rival = draft.Add({*guess.rival, parent, Draft::Origin::kRival, guess.sureness, chances.rival});
  return added;
}

TreeGrower::TreeGrower(Draft& draft, const Sequence& sequence, Decoder& decoder, DraftPace& pace, Engine& engine,
                       bool may_quote)
    : draft_(draft),
      sequence_(sequence),
      decoder_(decoder),
      pace_(pace),
      engine_(engine),
      may_quote_(may_quote && decoder.lookup.is_on() && !engine.needs_equal_items()),
      most_leaves_(std::clamp<size_t>(engine.pass_sequences() / draft.terms().sharers, 1, kMostLeaves)) {}

Passes TreeGrower::Start(TokenCache cache, std::vector<Token> unread, TokenCache* read) {
  const PassClock clock(engine_, cache, false, draft_.terms().sharers);
  step_seconds_ = clock.Seconds(1);
  token_seconds_ = clock.Marginal(1);
  leaves_.push_back({0, std::move(cache), decoder_.sampler(), std::move(unread)});
  co_yield Step();
  if (read == nullptr) co_return;
  *read = leaves_.front().cache;
  read->Retract(leaves_.front().agreed);
}

double TreeGrower::ProfitOf(size_t node) const {
  const Draft::Terms& terms = draft_.terms();
  if (draft_.nodes()[node].depth >= terms.depth) return -1;
  return draft_.nodes()[node].chance * pace_.acceptance() - draft_.PriceBelow(node) - terms.rate * token_seconds_;
}

Passes TreeGrower::Grow() {
  const auto chance_of = [&](const Leaf& leaf) { return draft_.nodes()[leaf.node].chance; };
  while (true) {
    std::erase_if(leaves_, [&](const Leaf& leaf) { return leaf.has_ended || ProfitOf(leaf.node) <= 0; });
    leaves_.sort([&](const Leaf& a, const Leaf& b) { return chance_of(a) > chance_of(b); });
    while (leaves_.size() > most_leaves_) leaves_.pop_back();
    // In a full pass, a new token would have to displace another.
    std::erase_if(leaves_, [&](const Leaf& leaf) { return draft_.RankOf(leaf.node) > draft_.terms().tokens; });
    double profit = draft_.terms().rate * (token_seconds_ - step_seconds_);
    for (const Leaf& leaf : leaves_) profit += ProfitOf(leaf.node);
    if (leaves_.empty() || profit <= 0) break;
    co_yield Step();
  }
  pace_.NoteSteps(steps_, std::ranges::max(draft_.nodes(), {}, &Draft::Node::depth).depth);
}

void TreeGrower::Quote(Leaf& leaf, size_t room) const {
  const Draft::Node& node = draft_.nodes()[leaf.node];
  const Lookup::Match match = Lookup::Find(sequence_.cache.tokens(), draft_.TextTo(leaf.node));
  const size_t most = std::min({kMostQuoted, room, draft_.terms().depth - node.depth - 1});
  leaf.matched = match.length;
  for (double survival = 1; const Token token : match.sequel) {
    survival *= decoder_.lookup.Chance(match.length + leaf.quoted, leaf.quoted);
    if (leaf.quoted == most || survival * step_seconds_ <= 1.5 * token_seconds_ || ImageParts::IsPatch(token) ||
        std::cmp_greater_equal(token, engine_.info().vocabulary))
      break;
    leaf.tokens.push_back(token);
    ++leaf.quoted;
  }
}

Passes TreeGrower::Step() {
  std::vector<BatchItem> items;
  for (Leaf& leaf : leaves_) {
    leaf.quoted = leaf.agreed = 0;
    if (may_quote_) Quote(leaf, SaturatingSub(engine_.micro_batch() / leaves_.size(), leaf.tokens.size()));
    leaf.follow = [this, &leaf](std::span<const float> logits) -> std::optional<size_t> {
      try {
        return Follow(leaf, logits);
      } catch (const std::exception&) {
        leaf.has_ended = true;
        return std::nullopt;
      }
    };
    leaf.cache.Append(leaf.tokens);
    items.push_back({.cache = &leaf.cache,
                     .tokens = leaf.tokens.size(),
                     .tentative = leaf.quoted,
                     .drafted = leaf.quoted,
                     .follow = &leaf.follow});
  }
  co_yield ForwardPass{&engine_, items, TokenRole::kDraft};
  ++steps_;
  std::for_each_n(leaves_.begin(), items.size(), [&](Leaf& leaf) { Settle(leaf); });
}

std::optional<size_t> TreeGrower::Follow(Leaf& leaf, std::span<const float> logits) {
  // A draft model may have a few tokens more or fewer.
  const Vocabulary& vocabulary = sequence_.plan->engine().vocabulary();
  if (logits.size() != vocabulary.size()) {
    padded_.assign(logits.begin(), logits.end());
    padded_.resize(vocabulary.size(), std::numeric_limits<float>::lowest());
    logits = padded_;
  }
  const Sampler::Guess guess = leaf.sampler.GuessFrom(logits);
  const GuessedNodes added = AddGuess(draft_, leaf.node, guess, pace_, vocabulary);
  if (added.rival && ProfitOf(*added.rival) > 0) {
    Sampler sampler = leaf.sampler;
    if (sampler.Accept(draft_.nodes()[*added.rival].token))
      leaf.sprouts.push_back({*added.rival, leaf.agreed, std::move(sampler)});
  }
  leaf.has_ended = !added.token || !leaf.sampler.Accept(guess.token);
  leaf.node = added.token.value_or(leaf.node);
  if (leaf.agreed == leaf.quoted) return std::nullopt;
  const bool agrees = guess.token == std::span(leaf.tokens).last(leaf.quoted)[leaf.agreed];
  decoder_.lookup.NoteVerdict(leaf.matched + leaf.agreed, agrees);
  return agrees && !leaf.has_ended ? std::optional(++leaf.agreed) : std::nullopt;
}

void TreeGrower::Settle(Leaf& leaf) {
  leaf.cache.Retract(leaf.quoted - leaf.agreed);
  leaf.tokens = {draft_.nodes()[leaf.node].token};
  leaf.has_ended = leaf.has_ended || std::cmp_greater_equal(leaf.tokens[0], engine_.info().vocabulary);
  const size_t leaf_bytes =
      kLeafPages * leaf.cache.heads().shape().page_row_bytes() + StateCopyBytes(leaf.cache.shape());
  for (Sprout& sprout : std::exchange(leaf.sprouts, {})) {
    // Otherwise its pages would push entries out to disk.
    if (leaf.cache.ledger()->room() < draft_.terms().sharers * leaves_.size() * leaf_bytes) return;
    leaves_.push_back({sprout.node, leaf.cache, std::move(sprout.sampler), {draft_.nodes()[sprout.node].token}});
    leaves_.back().cache.Retract(leaf.agreed - sprout.quoted);
  }
}

}  // namespace kvsift

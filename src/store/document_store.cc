#include "store/document_store.h"

#include "base/strings.h"
#include "methods/advice.h"
#include "session/planner.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// What follows a document in a chat may change how its last tokens are split, and a state cannot go back.
constexpr size_t kUnsettledTokens = 2;

Scope ScopeOf(const Sequence& unread, size_t pinned) {
  const Plan& plan = *unread.plan;
  // All that forget nothing read alike.
  if (plan.IsLossless())
    return {MakePlan(plan.model, {.method = std::string(kWholeMethod),
                                  .key_type = plan.asked.key_type,
                                  .value_type = plan.asked.value_type}),
            "", ""};
  return {plan, "", Cat("document ", pinned, ' ', ImageParts().Keys(unread.collector.frame.turn_end))};
}

}  // namespace

DocumentStore::DocumentStore(const Shelf& shelf, const Sequence& unread, std::span<const Token> tokens, size_t pinned)
    : tokens_(tokens.begin(), tokens.end()), scope_(ScopeOf(unread, pinned)), text_(tokens, unread.cache.images()) {
  try {
    store_.emplace(OpenShelf(shelf), unread.cache.ledger());
    // A part that has evicted would make the answers depend on what was asked before.
    const size_t least = unread.plan->IsLossless() ? std::min(tokens.size(), pinned + kPageEntries) : tokens.size();
    offer_ = store_->Find(scope_, text_, unread.plan->shape, least * kKeyBytes);
  } catch (const Error& error) {
    fault = error.what();
  }
  if (2 * reach() >= tokens.size()) thread_ = offer_.files.back().thread;
}

std::optional<Sequence> DocumentStore::Take(const Sequence& unread) try {
  if (!store_ || offer_.files.empty()) return std::nullopt;
  const Plan& plan = *unread.plan;
  const bool fits = plan.ResidentEntries(tokens_.size()) == kKeepAll && plan.shape.is_on_host();
  Sequence sequence = Rejoin(store_->Fetch(offer_, text_.text(), plan.shape, fits), plan, unread.cache.ledger(),
                             {tokens_, unread.cache.images()});
  sequence.collector.frame.turn_end = unread.collector.frame.turn_end;
  sequence.cache.images().Expect(unread.cache.images());
  Residency(sequence).LoadIfItFits();
  return sequence;
} catch (const Error&) {
  return std::nullopt;
}

size_t DocumentStore::NextStop(const Sequence& read) const {
  const size_t seen = read.cache.tokens_seen();
  const size_t interval = read.plan->StateInterval();
  if (interval == 0 || !fault.empty() || seen + kUnsettledTokens >= tokens_.size()) return tokens_.size();
  const size_t stop = std::min(RoundUp(seen + 1, interval), tokens_.size() - kUnsettledTokens);
  return seen + read.cache.images().Boundary(std::span(tokens_).subspan(seen), stop - seen);
}

void DocumentStore::Keep(Sequence& read, const std::string& note) try {
  const size_t tokens = read.cache.tokens_seen();
  if (!store_ || tokens == 0 || (tokens < tokens_.size() && !read.plan->IsLossless())) return;
  const std::string_view text = std::string_view(text_.text()).substr(0, tokens * kKeyBytes);
  read.cache.Seal(tokens);
  SplitCache cache{read.cache.full().extents()};
  if ((tokens == tokens_.size() || read.plan->shape.needs_state()) && !store_->HasState(scope_, text, 0)) {
    const CacheLabel label{
        .kind = std::string(kDocumentKind), .name = Namer(scope_.id, text).State("").whole, .note = note};
    cache = SplitCache::Of(read, label, store_->catalog.Folder());
  }
  store_->Save(scope_, text, thread_, cache);
} catch (const Error& error) {
  fault = error.what();
}

}  // namespace kvsift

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
    own_store_ = std::make_unique<Store>(OpenShelf(shelf), unread.cache.ledger());
    store_ = own_store_.get();
    // A part that has evicted would make the answers depend on what was asked before.
    Find(unread.plan->shape,
         unread.plan->IsLossless() ? std::min(tokens.size(), pinned + kPageEntries) : tokens.size());
  } catch (const Error& error) {
    fault = error.what();
  }
}

DocumentStore::DocumentStore(Store& store, Scope scope, const Sequence& unread, std::span<const Token> tokens)
    : tokens_(tokens.begin(), tokens.end()),
      scope_(std::move(scope)),
      text_(tokens, unread.cache.images()),
      store_(&store) {
  try {
    Find(unread.plan->shape, tokens.size());
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    fault = error.what();
  }
}

void DocumentStore::Find(const CacheShape& shape, size_t least_tokens) {
  offer_ = store_->Find(scope_, text_, shape, least_tokens * kKeyBytes);
  if (2 * reach() >= tokens_.size()) thread = offer_.files.back().thread;
}

std::optional<Sequence> DocumentStore::Take(const Sequence& unread) try {
  if (store_ == nullptr || offer_.files.empty()) return std::nullopt;
  const Plan& plan = *unread.plan;
  const bool fits = plan.ResidentEntries(tokens_.size()) == kKeepAll && plan.shape.is_on_host();
  const Store::Pages pages = unread.streams ? Store::Pages::kLeave : fits ? Store::Pages::kLoad : Store::Pages::kCheck;
  const SplitCache cache = store_->Fetch(offer_, text_.text(), plan.shape, pages);
  note_ = cache.note;
  Sequence sequence = Rejoin(cache, plan, unread.cache.ledger(), {tokens_, unread.cache.images()});
  sequence.collector.frame.turn_end = unread.collector.frame.turn_end;
  sequence.cache.images().Expect(unread.cache.images());
  sequence.streams = unread.streams;
  Residency(sequence).LoadIfItFits();
  return sequence;
} catch (const Error&) {
  return std::nullopt;
}

void DocumentStore::Remove() try {
  for (const StoredName& name : offer_.files) store_->catalog.Remove(name.Text());
} catch (const Error& error) {
  fault = error.what();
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
  if (store_ == nullptr || tokens == 0 || (tokens < tokens_.size() && !read.plan->IsLossless())) return;
  const std::string_view text = std::string_view(text_.text()).substr(0, tokens * kKeyBytes);
  read.cache.Seal(tokens);
  SplitCache cache{read.cache.full().extents()};
  if ((tokens == tokens_.size() || read.plan->shape.needs_state()) && !store_->HasState(scope_, text, 0)) {
    const CacheLabel label{
        .kind = std::string(kDocumentKind), .name = Namer(scope_.id, text).State("").whole, .note = note};
    cache = SplitCache::Of(read, label, store_->catalog.Folder());
  }
  store_->Save(scope_, text, thread, cache);
} catch (const Error& error) {
  fault = error.what();
}

}  // namespace kvsift

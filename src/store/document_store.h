#pragma once
#include <optional>

#include "kvsift/shelf.h"
#include "store/store.h"

namespace kvsift {

/// The store in a Shelf's folder, once what has expired there is gone. Throws Error.
StoreOptions OpenShelf(const Shelf& shelf);

/// A Shelf's caches for one document and the settings that it is read with. Its faults cost only the reuse.
class DocumentStore {
 public:
  /// `unread` is the empty sequence that would read `tokens`, the first `pinned` of which stay.
  DocumentStore(const Shelf& shelf, const Sequence& unread, std::span<const Token> tokens, size_t pinned);
  /// For a text that is of use only whole, in a store that outlives it.
  DocumentStore(Store& store, Scope scope, const Sequence& unread, std::span<const Token> tokens);

  /// How many of the tokens the store has, as far as shows without reading a cache.
  size_t reach() const { return offer_.bytes / kKeyBytes; }
  /// A sequence that has read some or all of them.
  std::optional<Sequence> Take(const Sequence& unread);
  /// Of what that gave.
  const std::string& note() const { return note_; }
  /// After what it gave has shown damage.
  void Remove();
  /// Where a reading that has come so far should stop next, to be kept.
  size_t NextStop(const Sequence& read) const;
  /// For a sequence that has read some or all of them.
  void Keep(Sequence& read, const std::string& note);

  std::string fault;  // Why it is not kept, or "".
  std::string thread = NewThread();

 private:
  void Find(const CacheShape& shape, size_t least_tokens);

  std::vector<Token> tokens_;
  Scope scope_;
  Transcript text_;
  std::unique_ptr<Store> own_store_;
  Store* store_ = nullptr;
  Store::Offer offer_;
  std::string note_;
};

}  // namespace kvsift

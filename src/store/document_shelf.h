#pragma once
#include "kvsift/shelf.h"
#include "session/sequence.h"

namespace kvsift {

/// A Shelf's caches for one document and the settings that it is read with. Its faults cost only the reuse.
class ShelfPlace {
 public:
  /// `unread` is the empty sequence that would read `tokens`, whose text starts at `text_start`.
  ShelfPlace(Shelf shelf, const Sequence& unread, std::vector<Token> tokens, size_t text_start);

  /// How many of the tokens the shelf has, as far as shows without reading a cache.
  size_t Reach() const;
  /// A sequence that has read some or all of them.
  std::optional<Sequence> Take(const Sequence& unread);
  /// Returns why it was not kept, or "".
  std::string Keep(const Sequence& read, const std::string& note) const;

 private:
  struct Offer {
    std::string path = {};
    size_t tokens = 0;
    bool is_covered = false;  // The new cache will serve wherever this one does.
  };

  Offer BestOffer() const;

  Shelf shelf_;
  Model model_;
  std::vector<Token> tokens_;
  size_t text_start_;
  bool is_lossless_;
  std::string stem_;  // Caches that could share a start have this start to their names.
  std::string path_;
  Offer taken_;
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/sections.h"
#include "cache/page_list.h"
#include "kvsift/compression.h"

namespace kvsift {

/// A row of floats per layer for each of the newest tokens, such as their queries. It takes memory only while in use.
class TokenRing {
 public:
  /// `widths` has the floats in a row of each layer.
  TokenRing(std::shared_ptr<PagePool> pool, CacheType type, size_t capacity, std::vector<size_t> widths);

  size_t capacity() const { return capacity_; }
  /// How many of the newest tokens it holds.
  size_t recorded() const { return recorded_; }
  size_t bytes() const;

  /// Makes the rows writable. If it throws, no content has changed.
  void PrepareWrite();
  void Advance(size_t tokens);
  void Retract(size_t tokens);
  void Forget();
  /// Also forgets them.
  void Resize(size_t capacity);

  /// Each takes the part of token `source`'s row that starts at float `offset`.
  void Write(size_t layer, size_t source, size_t offset, std::span<const float> values) const;
  void Read(size_t layer, size_t source, size_t offset, std::span<float> values) const;

  /// `end` is the number of tokens in the sequence.
  void Save(SectionWriter& out, const std::string& name, size_t end) const;
  void Load(const SectionReader& in, const std::string& name, size_t end);

 private:
  std::byte* At(size_t layer, size_t source, size_t offset) const;

  std::shared_ptr<PagePool> pool_;
  CacheType type_;
  size_t capacity_ = 0;
  std::vector<size_t> widths_;
  std::vector<PageList> layers_;  // One page each.
  size_t recorded_ = 0;
};

}  // namespace kvsift

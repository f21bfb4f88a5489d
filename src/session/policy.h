#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cache/page_pool.h"
#include "cache/shape.h"
#include "kvsift/compression.h"
#include "methods/method.h"

namespace kvsift {

/// A user's Compression, resolved for one model: defaults filled in, and bytes turned into entries.
struct Policy {
  std::string name;
  Method method;
  CacheShape shape;
  std::optional<double> ratio;
  std::optional<size_t> budget;
  size_t byte_limit = PagePool::kNoLimit;
  size_t chunk = 0;
  size_t interval = 1;  // Decode steps between cuts. A cut at every step would cost more than the attention it saves.
  size_t answer_room = 0;  // Entries above the budget that a question and its answer may take.
  size_t min_tokens = 0;
  bool protects = true;  // False under Compat::kKvpress.
  std::string size_flag;  // What the user should raise when the budget is too small.

  /// Throws InputError if the budget cannot hold `pinned` tokens and those that the method protects.
  void RequireRoomFor(size_t pinned) const;
};

/// Throws InputError.
Policy ResolvePolicy(const Compression& compression, const std::vector<LayerShape>& layers);

}  // namespace kvsift

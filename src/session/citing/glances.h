#pragma once
#include <functional>

#include "cache/token_cache.h"

namespace kvsift {

/// The token that one query attends to most, among those that may be cited, and its attention weight.
struct Glance {
  uint32_t token = 0;
  float weight = 0;
};

/// For the newest `tokens`, whose queries are recorded: one for each of them and each of the group's query heads, in
/// that order. It holds a few pages at a time, wherever the head lies. Throws DiskError.
std::vector<Glance> GlancesOf(const TokenCache& cache, HeadId id, size_t tokens, const std::vector<bool>& citable);

}  // namespace kvsift

#pragma once
#include <functional>

#include "session/sequence.h"

namespace kvsift {

/// Runs as many of the tokens as there is room for. After each pass, the queries of its `count` tokens are recorded.
Passes RunRecorded(Sequence& fork, std::span<const Token> tokens, std::function<void(size_t count)> on_pass);

/// For each token of a full cache, the attention that one of a group's query heads gave it, summed over the newest
/// `tokens`, whose queries are recorded. Throws DiskError.
std::vector<float> AttentionOf(const TokenCache& cache, HeadId id, size_t member, size_t tokens);

/// The token that one query attends to most, among those that may be cited, and its attention weight.
struct Glance {
  uint32_t token = 0;
  float weight = 0;
};

/// For the newest `tokens`, whose queries are recorded: one for each of them and each of the group's query heads, in
/// that order. It holds a few pages at a time, wherever the head lies. Throws DiskError.
std::vector<Glance> GlancesOf(const TokenCache& cache, HeadId id, size_t tokens, const std::vector<bool>& citable);

}  // namespace kvsift

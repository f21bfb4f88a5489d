#include "skim/windows.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>
#include <set>

namespace kvsift {
namespace {

struct Passages {
  Passages(size_t count, size_t longest, uint32_t seed) {
    for (std::mt19937_64 random(seed); sizes.size() < count;) {
      sizes.push_back(1 + random() % longest);
      ranks.push_back(random());
    }
  }

  /// Each window as the ranks of its passages, which tell them apart.
  std::vector<std::vector<uint64_t>> Cut(size_t most, std::vector<size_t>* tokens = nullptr) const {
    std::vector<size_t> starts = {0};
    for (const size_t size : sizes) starts.push_back(starts.back() + size);
    std::vector<std::vector<uint64_t>> windows;
    for (const SlotRange range : CutIntoWindows(starts, ranks, most)) {
      const auto own = std::span(ranks).subspan(range.begin, range.size());
      windows.emplace_back(own.begin(), own.end());
      if (tokens != nullptr) tokens->push_back(starts[range.end] - starts[range.begin]);
    }
    return windows;
  }

  std::vector<size_t> sizes;
  std::vector<uint64_t> ranks;
};

RC_GTEST_PROP(Windows, HoldEveryPassageOnceInOrderAndKeepTheirBounds, (uint32_t seed, bool repeats)) {
  const size_t most = 64 + seed % 2000;
  Passages text(1 + seed % 3001, most / 4, seed);
  if (repeats) std::ranges::fill(text.ranks, 7);
  std::vector<size_t> tokens;
  std::vector<uint64_t> joined;
  for (const auto& window : text.Cut(most, &tokens)) joined.insert(joined.end(), window.begin(), window.end());
  RC_ASSERT(joined == text.ranks);
  RC_ASSERT(std::ranges::max(tokens) <= most);
  RC_ASSERT(tokens.size() == 1 || std::ranges::min(tokens) >= most / 3);
}

RC_GTEST_PROP(Windows, AnEditChangesOnlyThoseNearIt, (uint32_t seed)) {
  Passages text(8000, 60, seed);
  const auto before = text.Cut(2048);
  const std::set known(before.begin(), before.end());
  const Passages added(1 + seed % 20, 60, seed + 1);
  const auto at = static_cast<ptrdiff_t>(seed % 8000);
  text.sizes.insert(text.sizes.begin() + at, added.sizes.begin(), added.sizes.end());
  text.ranks.insert(text.ranks.begin() + at, added.ranks.begin(), added.ranks.end());
  RC_ASSERT(before.size() > 120U);
  RC_ASSERT(std::ranges::count_if(text.Cut(2048), [&](const auto& window) { return !known.contains(window); }) <= 8);
}

}  // namespace
}  // namespace kvsift

#include "service/shared_runs.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace kvsift {
namespace {

/// These two keep the time linear in a text that repeats itself.
constexpr size_t kLongestSeed = 16;
constexpr size_t kMostSources = 32;

}  // namespace

std::vector<SharedRun> SharedRuns(std::span<const Token> earlier, std::span<const Token> prompt, size_t start,
                                  size_t least) {
  const size_t seed = std::min(least, kLongestSeed);
  const auto seed_at = [&](std::span<const Token> text, size_t at) {
    return std::string_view(reinterpret_cast<const char*>(&text[at]), seed * sizeof(Token));
  };
  // The first `start` are in the prompt already.
  std::unordered_map<std::string_view, std::vector<uint32_t>> sources;
  for (size_t at = std::min(start, earlier.size()); at + least <= earlier.size(); ++at) {
    if (std::vector<uint32_t>& own = sources[seed_at(earlier, at)]; own.size() < kMostSources) own.push_back(at);
  }
  prompt = prompt.first(prompt.size() - 1);
  std::vector<SharedRun> runs;
  for (size_t at = start; at + least <= prompt.size();) {
    SharedRun best{{at, at}, 0};
    const auto found = sources.find(seed_at(prompt, at));
    for (const size_t source : found != sources.end() ? found->second : std::span<const uint32_t>()) {
      const size_t end = std::ranges::mismatch(prompt.subspan(at), earlier.subspan(source)).in1 - prompt.begin();
      if (end > best.tokens.end) best = {{at, end}, source};
    }
    if (best.tokens.size() >= least) runs.push_back(best);
    at += best.tokens.size() >= least ? best.tokens.size() : 1 + best.tokens.size() / kLongestSeed;
  }
  return runs;
}

size_t TokensIn(std::span<const SharedRun> runs) {
  size_t tokens = 0;
  for (const SharedRun& run : runs) tokens += run.tokens.size();
  return tokens;
}

}  // namespace kvsift

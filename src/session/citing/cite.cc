#include "session/citing/cite.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "session/citing/glances.h"

namespace kvsift {
namespace {

constexpr size_t kMostCitedTokens = 1024;
/// The first tokens of a text draw attention whatever is asked.
constexpr size_t kSinkPlaces = 4;
/// What every head counts as having copied, so that an answer which copies nothing has sources too.
constexpr double kLeastCopied = 0.01;
/// These were chosen on `tools/citing_bench.py --seed 2`.
constexpr double kTrustPower = 4;
constexpr double kCopyWorth = 5;

/// So do punctuation and line ends.
std::vector<bool> CitableTokens(const Layout& layout, const PieceOf& piece_of) {
  std::vector<bool> citable(layout.back().end);
  for (const PlacedFile& file : layout) {
    for (size_t token = std::max(file.begin, kSinkPlaces); token < file.end; ++token)
      citable[token] = HasWords(piece_of(token));
  }
  return citable;
}

using Votes = std::map<size_t, double>;

/// Adds a head's say. It retrieves in so far as it looks at the very token that the answer writes next.
void AddVotes(std::span<const Glance> glances, std::span<const Token> tokens, std::span<const Token> answer,
              std::span<Votes> by_step) {
  // What it looks at whatever is written, such as a sink or the text's end, counts once.
  std::map<uint32_t, size_t> repeats;
  for (const Glance glance : glances) ++repeats[glance.token];
  const auto weight = [&](size_t step) {
    return glances[step].weight / static_cast<double>(repeats[glances[step].token]);
  };
  const auto copies = [&](size_t step) { return tokens[glances[step].token] == answer[step]; };
  double copied = kLeastCopied;
  for (size_t step = 0; step < glances.size(); ++step) copied += copies(step) ? weight(step) : 0;
  for (size_t step = 0; step < glances.size(); ++step)
    by_step[step][glances[step].token] +=
        std::pow(copied, kTrustPower) * weight(step) * (copies(step) ? kCopyWorth : 1);
}

/// An answer starts with its point, so its nth sentence counts 1/n^2. One that copies more counts more, but only by the
/// root.
Votes Summed(std::span<const Votes> by_step, std::span<const Token> answer, const Vocabulary& vocabulary) {
  Votes all;
  Votes sentence;
  double total = 0;
  for (size_t step = 0, number = 1; step < answer.size(); ++step) {
    for (const auto& [token, vote] : by_step[step]) {
      sentence[token] += vote;
      total += vote;
    }
    if (!vocabulary.Piece(answer[step]).ends_with('.') && step + 1 < answer.size()) continue;
    const double divisor = std::sqrt(std::exchange(total, 0)) * std::pow(number++, 2);
    for (const auto& [token, vote] : std::exchange(sentence, {})) all[token] += vote > 0 ? vote / divisor : 0;
  }
  return all;
}

}  // namespace

PieceOf PiecesIn(const Engine& engine, const std::vector<Token>& tokens) {
  return [&](size_t index) {
    return ImageParts::IsPatch(tokens[index]) ? "" : engine.vocabulary().Spelling(tokens[index]);
  };
}

Passes FindSources(Sequence fork, Token last, std::span<const Token> answer, const Layout& layout,
                   std::vector<Source>& sources) {
  if (layout.empty() || answer.empty()) co_return;
  Engine& engine = fork.plan->engine();
  TokenCache& cache = fork.cache;
  const PieceOf piece_of = PiecesIn(engine, cache.tokens());
  const std::vector<bool> citable = CitableTokens(layout, piece_of);
  answer = answer.first(std::min(answer.size(), kMostCitedTokens));
  std::vector<Token> fed = {last};
  fed.insert(fed.end(), answer.begin(), answer.end() - 1);
  std::vector<std::vector<std::vector<Glance>>> heads(
      cache.heads().head_ids().size());  // By KV head, query head and token.
  const auto tally = [&](size_t count) {
    engine.Parallel()(heads.size(), [&](size_t index) {
      const std::vector<Glance> glances = GlancesOf(cache, cache.heads().head_ids()[index], count, citable);
      const size_t group = glances.size() / count;
      heads[index].resize(group);
      for (size_t row = 0; row < glances.size(); ++row) heads[index][row % group].push_back(glances[row]);
    });
  };
  co_yield RunRecorded(fork, fed, tally);
  std::vector<Votes> votes(answer.size());
  for (const std::vector<Glance>& glances : heads | std::views::join) AddVotes(glances, cache.tokens(), answer, votes);
  sources = BestPassages(layout, Summed(votes, answer, engine.vocabulary()), piece_of);
}

}  // namespace kvsift

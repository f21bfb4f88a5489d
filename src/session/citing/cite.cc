#include "session/citing/cite.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "session/citing/glances.h"
#include "session/exact/spiller.h"

namespace kvsift {
namespace {

constexpr size_t kCitedAtOnce = 64;
constexpr size_t kMostCitedTokens = 1024;
/// The first tokens of a text draw attention whatever is asked.
constexpr size_t kSinkPlaces = 4;
/// What every head counts as having copied, so that an answer which copies nothing has sources too.
constexpr double kLeastCopied = 0.1;

/// So do punctuation and line ends.
std::vector<bool> CitableTokens(const Layout& layout, const PieceOf& piece_of) {
  const auto is_wordy = [](unsigned char byte) {
    return byte > 0x7F || std::isalnum(static_cast<char>(byte), std::locale::classic());
  };
  std::vector<bool> citable(layout.back().end);
  for (const PlacedFile& file : layout) {
    for (size_t token = std::max(file.begin, kSinkPlaces); token < file.end; ++token)
      citable[token] = std::ranges::any_of(piece_of(token), is_wordy);
  }
  return citable;
}

/// What one query head has looked at. A head retrieves in so far as it looks at the token that the answer writes next.
struct HeadRecord {
  std::vector<Glance> glances;
  double copied = 0;
};

size_t TokensThatFit(Sequence& fork, size_t remaining) {
  const Plan& plan = *fork.plan;
  size_t most = std::min(
      {kCitedAtOnce, remaining, plan.engine().micro_batch(), Excess(plan.context(), fork.cache.context_used())});
  most = std::min(most, Spiller(fork).ReadingLength(remaining + kCitedAtOnce));
  size_t query_bytes = 0;
  for (const LayerShape& layer : plan.shape.layers) query_bytes += layer.query_heads() * layer.key_size * sizeof(float);
  const size_t room = Excess(fork.cache.pool().room(), plan.spills() ? plan.PassingBytes() : 0);
  return std::min(most, std::max<size_t>(1, room / (query_bytes + 2 * plan.shape.page_row_bytes() / kPageEntries)));
}

std::map<size_t, double> WeightsOf(std::span<const std::vector<HeadRecord>> heads) {
  std::map<size_t, double> weights;
  for (const HeadRecord& record : heads | std::views::join) {
    const double trust = std::pow(record.copied + kLeastCopied, 2);
    for (const Glance glance : record.glances) weights[glance.token] += trust * glance.weight;
  }
  return weights;
}

}  // namespace

PieceOf PiecesIn(const Engine& engine, const std::vector<Token>& tokens) {
  return [&](size_t index) {
    return ImageParts::IsPatch(tokens[index]) ? "" : engine.vocabulary().Spelling(tokens[index]);
  };
}

std::vector<Source> FindSources(Sequence fork, Token last, std::span<const Token> answer, const Layout& layout,
                                const std::stop_token& stop) {
  if (layout.empty() || answer.empty()) return {};
  Engine& engine = fork.plan->engine();
  TokenCache& cache = fork.cache;
  const PieceOf piece_of = PiecesIn(engine, cache.tokens());
  const std::vector<bool> citable = CitableTokens(layout, piece_of);
  answer = answer.first(std::min(answer.size(), kMostCitedTokens));
  std::vector<Token> fed = {last};
  fed.insert(fed.end(), answer.begin(), answer.end() - 1);
  std::vector<std::vector<HeadRecord>> heads(cache.head_ids().size());
  cache.Widen();
  for (size_t done = 0, count = 0; done < fed.size(); done += count) {
    cache.signals().ResizeRings(0, 0);
    Spiller(fork).MakeRoomForForks();
    if ((count = TokensThatFit(fork, fed.size() - done)) == 0) break;
    cache.signals().ResizeRings(count, 0);
    try {
      engine.Forward(fork.OpenPass(std::span(fed).subspan(done, count), {.rings = true}), stop);
    } catch (const MemoryError&) {
      if (done == 0) throw;
      break;
    }
    engine.Parallel()(heads.size(), [&](size_t index) {
      const std::vector<Glance> glances = GlancesOf(cache, cache.head_ids()[index], count, citable);
      const size_t group = glances.size() / count;
      heads[index].resize(group);
      for (size_t row = 0; row < glances.size(); ++row) {
        HeadRecord& record = heads[index][row % group];
        record.glances.push_back(glances[row]);
        if (cache.tokens()[glances[row].token] == answer[done + row / group]) record.copied += glances[row].weight;
      }
    });
  }
  return BestPassages(layout, WeightsOf(heads), piece_of);
}

}  // namespace kvsift

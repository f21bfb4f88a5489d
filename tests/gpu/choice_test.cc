// The expected working set comes from a plain loop over the pass's queries and the host's keys.
#include <gmock/gmock.h>

#include <map>
#include <set>

#include "gpu/on_gpu.h"
#include "kernels/entries.h"
#include "session/planner.h"
#include "session/prefiller.h"

namespace kvsift {
namespace {

constexpr size_t kBefore = 600;
constexpr size_t kVoting = 8;

Matrix FullRows(const TokenCache& cache, HeadId id, EntryPart part) {
  const PageLayout layout = cache.shape().layout(id.layer);
  Matrix rows(cache.tokens_seen(), layout.key_size);
  size_t token = 0;
  cache.full().ForEachPage(id, [&](std::byte* page) {
    for (size_t slot = 0; slot < kPageEntries && token < rows.rows(); ++slot)
      (part == EntryPart::kKey ? ReadKey : ReadValue)({layout, &page, kPageEntries}, slot, rows[token++].data());
  });
  return rows;
}

/// The largest weight that each earlier token drew from the last pass.
std::vector<double> Weights(const TokenCache& cache, HeadId id) {
  const LayerShape& shape = cache.shape().layers[id.layer];
  const Matrix keys = FullRows(cache, id, EntryPart::kKey);
  std::vector<double> most(cache.tokens_seen() - kVoting);
  std::vector<float> query(shape.key_size);
  for (size_t voter = most.size(); voter < cache.tokens_seen(); ++voter) {
    for (size_t head = id.head * shape.group; head < (id.head + 1) * shape.group; ++head) {
      cache.heads().signals().queries.Read(id.layer, voter, head * shape.key_size, query);
      std::vector<double> weights(voter + 1);
      for (size_t token = 0; token <= voter; ++token)
        weights[token] =
            std::exp(shape.scale * std::inner_product(query.begin(), query.end(), keys[token].begin(), 0.0));
      const double total = std::reduce(weights.begin(), weights.end());
      for (size_t token = 0; token < most.size(); ++token) most[token] = std::max(most[token], weights[token] / total);
    }
  }
  return most;
}

std::vector<double> Spread(std::vector<double> scores) {
  for (double carried = 0; double& score : std::span(scores).subspan(4))
    score = std::max(score, std::exchange(carried, std::max(0.97 * carried, 0.25 * score)));
  return scores;
}

void ExpectCopiesOfFullEntries(const TokenCache& cache, HeadId id) {
  const LayerStore& store = cache.layer(id.layer);
  const Slots held = store.Sources(id.head);
  for (const EntryPart part : {EntryPart::kKey, EntryPart::kValue}) {
    const Matrix expected = FullRows(cache, id, part);
    const Matrix got = store.Read(part, {id.head, store.Pages(id.head)}, {0, held.size()});
    for (size_t slot = 0; slot < held.size(); ++slot)
      EXPECT_THAT(got[slot], testing::ElementsAreArray(expected[held[slot]]));
  }
}

TEST(GpuChoice, TakesTheHighestScoresAndCopiesThoseEntries) {
  const Model gpu = OnGpu("qwen2");
  Plan plan = MakePlan(gpu, InF32({.method = "recall(sinks=4, recent=24, decay=0.5, spread=0.25)", .budget = 160}));
  plan.shape.query_ring = kVoting;
  Sequence sequence(plan);
  const TokenCache& cache = sequence.cache;
  Drive(Prefiller(sequence).Append(RandomTokens(gpu, kBefore), Purpose::kWithinText));
  // By head and token. The second pass starts from the scores of the first, and from 0.01 for the tokens since.
  std::vector<std::map<size_t, double>> earlier(cache.shape().ids.size());
  for (uint32_t pass = 0; pass < 2; ++pass) {
    Drive(
        sequence.Pass(RandomTokens(gpu, kVoting, 2 + pass), {true, false}, Purpose::kBeforeAnswer, TokenRole::kPrompt));
    for (const HeadId id : cache.shape().ids) {
      std::vector<double> scores = Spread(Weights(cache, id));
      for (const auto [token, score] : std::exchange(earlier[id.index], {}))
        scores[token] = std::max(scores[token], 0.5 * score);

      const Slots held = cache.layer(id.layer).Sources(id.head);
      const std::set<size_t> chosen(held.begin(), held.end() - kVoting);
      ASSERT_EQ(chosen.size(), 160);
      const size_t recent = scores.size() - sequence.working_set.rules().recent;
      double least_chosen = 1;
      double most_left = 0;
      for (size_t token = 0; token < scores.size(); ++token) {
        if (token < 4 || token >= recent) {
          EXPECT_TRUE(chosen.contains(token)) << token;
        } else if (chosen.contains(token)) {
          least_chosen = std::min(least_chosen, scores[token]);
        } else {
          most_left = std::max(most_left, scores[token]);
        }
      }
      EXPECT_GE(least_chosen, (1 - 10 * GpuTolerance()) * most_left) << pass;
      for (const size_t token : held) earlier[id.index][token] = token < scores.size() ? scores[token] : 0.01;
      ExpectCopiesOfFullEntries(cache, id);
    }
  }
}

}  // namespace
}  // namespace kvsift

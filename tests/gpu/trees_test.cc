// Each token of a tree must get the logits that the CPU gives its path as a plain text.
#include <gtest/gtest.h>

#include <random>

#include "gpu/on_gpu.h"
#include "runtime/engine.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

std::vector<float> PlainLogits(const Session& before, std::span<const Token> path) {
  Session fork = before.Fork();
  fork.Append(path);
  return Logits(fork);
}

class GpuTrees : public testing::TestWithParam<std::string> {};

TEST_P(GpuTrees, GiveEachPathsLogitsAndKeepTheAcceptedOne) {
  const Model gpu = OnGpu(GetParam());
  std::mt19937 random(1);
  for (const std::optional<size_t> budget : {std::optional<size_t>(), {200}}) {
    Sequence sequence(MakePlan(gpu, InF32({.budget = budget})));
    Session cpu(OnCpu(GetParam()), InF32({.method = "none"}));
    // The trees cross the end of a span.
    const std::vector<Token> text = RandomTokens(gpu, 500);
    Drive(Prefiller(sequence).Read(text, 0));
    cpu.Read(text);
    for (uint32_t round = 0; round < 6; ++round) {
      std::vector<uint8_t> parents(12);
      for (size_t node = 1; node < parents.size(); ++node)
        parents[node] = random() % 3 == 0 ? random() % node : node - 1;
      const DraftTree tree{parents};
      const std::vector<Token> tokens = RandomTokens(gpu, tree.size(), round + 2);
      const auto path_to = [&](size_t node) {
        std::vector<Token> path;
        for (const DraftTree::Path nodes = tree.PathTo(node);
             const size_t one : std::span(nodes.nodes).first(nodes.size))
          path.push_back(tokens[one]);
        return path;
      };
      size_t shown = 0;
      const Follower follow = [&](std::span<const float> logits) {
        EXPECT_LT(RelativeDistance(logits, PlainLogits(cpu, path_to(shown))), GpuTolerance()) << round << ' ' << shown;
        return ++shown < tree.size() ? std::optional(shown) : std::nullopt;
      };
      BatchItem item{&sequence.cache, tokens.size()};
      Drive(Residency(sequence).Prepare(item, Purpose::kStep));
      EXPECT_EQ(item.is_staged, budget.has_value());
      item.tentative = item.drafted = tree.size() - 1;
      item.follow = &follow;
      item.tree = tree;
      sequence.cache.Append(tokens);
      sequence.cache.Branch(tree);
      gpu.engine().Forward({&item, 1}, {}, TokenRole::kReply);
      const size_t kept = tree.size() - 1 - random() % 3;
      sequence.cache.KeepPath(tree, kept);
      sequence.cache.Commit();
      cpu.Append(path_to(kept));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, GpuTrees, testing::Values("llama3", "gemma3", "gpt_oss", "alibi", "gemma4"),
                         [](const auto& name) { return name.param; });

}  // namespace
}  // namespace kvsift

#include "session/batcher.h"

#include <gmock/gmock.h>

#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/models.h"

namespace kvsift {
namespace {

Sequence Prefilled(const Model& model, size_t tokens) {
  Sequence sequence(MakePlan(model, InF32()));
  Drive(Prefiller(sequence).Append(RandomTokens(model, tokens, 1)));
  return sequence;
}

TEST(Batcher, AStepTakesAReplyOnAndOneMicroBatchOfAPrompt) {
  const Model model("tests/parity/model.gguf", {.threads = 1, .micro_batch = 64});
  Sequence replying = Prefilled(model, 50);
  Sequence alone = replying;
  Sequence reading = Prefilled(model, 0);
  const std::vector<Token> prompt = Tokens(200);
  Prefiller prefiller(reading);
  std::array strands = {Strand{prefiller.Append(prompt)}, Strand{Step(replying, 7)}};
  for (Strand& strand : strands) strand.Resume();
  EXPECT_EQ(Batcher().Step(std::array{strands.data(), &strands[1]}), 1);
  EXPECT_TRUE(strands[1].is_done);
  // The prompt's tokens had no part in the reply's weight products.
  Drive(Step(alone, 7));
  EXPECT_EQ(replying.logits, alone.logits);
  // Its second pass is waiting, and is taken back when it is given up.
  EXPECT_EQ(reading.cache.tokens_seen(), 128);
  strands[0].Resume(std::make_exception_ptr(Cancelled()));
  EXPECT_TRUE(strands[0].is_done && strands[0].failure);
  EXPECT_EQ(reading.cache.tokens_seen(), 64);
}

TEST(Batcher, APassVerifiesAnyNumberOfTokens) {
  const Model& model = DemoModel();
  const std::vector<Token> tokens = RandomTokens(model, 25, 2);
  std::vector<Sequence> forks(3, Prefilled(model, 20));
  Sequence stepping = forks[0];
  std::vector<std::vector<float>> seen;
  const Follower follow = [&](std::span<const float> logits) {
    seen.emplace_back(logits.begin(), logits.end());
    return seen.size() % 25 > 0 ? std::optional(seen.size() % 25) : std::nullopt;
  };
  std::vector<BatchItem> items;
  for (Sequence& fork : forks) {
    fork.Append(tokens, {}, TokenRole::kReply);
    items.push_back({.cache = &fork.cache,
                     .tokens = 25,
                     .logits = &fork.logits,
                     .attends_to_full = true,
                     .drafted = 24,
                     .follow = &follow});
  }
  model.engine().Forward(items, {}, TokenRole::kReply);
  ASSERT_EQ(seen.size(), 3 * 25);
  for (size_t index = 0; index < 25; ++index) {
    Drive(Step(stepping, tokens[index]));
    for (size_t fork = 0; fork < 3; ++fork) EXPECT_EQ(seen[fork * 25 + index], stepping.logits) << index;
  }
}

}  // namespace
}  // namespace kvsift

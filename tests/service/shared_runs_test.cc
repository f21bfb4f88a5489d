#include "service/shared_runs.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace kvsift {
namespace {

RC_GTEST_PROP(SharedRuns, AreInBothTextsAndCoverEachLongPieceThatWasTaken, (uint32_t seed)) {
  std::mt19937 random(seed);
  std::vector<Token> earlier(600);
  std::iota(earlier.begin(), earlier.end(), 0);
  const size_t start = random() % 40;
  const size_t least = 1 + random() % 70;
  std::vector<Token> prompt(earlier.begin(), earlier.begin() + static_cast<ptrdiff_t>(start));
  size_t expected = 0;
  for (size_t pieces = random() % 6; pieces > 0; --pieces) {
    const size_t size = random() % 120;
    prompt.push_back(1000);
    std::copy_n(&earlier[start + random() % 400], size, std::back_inserter(prompt));
    expected += size >= least ? size : 0;
  }
  prompt.push_back(1000);
  const std::vector<SharedRun> runs = SharedRuns(earlier, prompt, start, least);
  RC_ASSERT(TokensIn(runs) == expected);
  for (size_t end = start; const SharedRun& run : runs) {
    RC_ASSERT(run.tokens.begin >= end);
    end = run.tokens.end;
    RC_ASSERT(std::equal(&prompt[run.tokens.begin], &prompt[run.tokens.end], &earlier[run.source]));
  }
}

TEST(SharedRuns, LeaveTheLastTokenOfATextThatRepeatsItself) {
  const std::vector<Token> text(1'000'000, 7);
  const std::vector<SharedRun> runs = SharedRuns(text, text, 5, 64);
  ASSERT_EQ(runs.size(), 1);
  EXPECT_THAT(runs[0].tokens, testing::FieldsAre(5, text.size() - 1));
}

}  // namespace
}  // namespace kvsift

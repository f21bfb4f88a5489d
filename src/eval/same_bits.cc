#include "eval/same_bits.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "methods/advice.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"

namespace kvsift {
namespace {

/// Each lies on another side of the sizes at which ggml changes its path.
constexpr std::array<size_t, 5> kPromptBatches = {1, 3, 6, 13, 37};
constexpr std::array<size_t, 4> kReplyBatches = {2, 5, 9, 1};
constexpr size_t kReplyTokens = 17;
constexpr size_t kResidentEntries = 2 * kRoundRoom;

}  // namespace

bool HasSameBits(const Model& model, const CheckOptions& options, std::span<const Token> tokens,
                 const std::stop_token& stop) {
  const auto reply = tokens.last(std::min(kReplyTokens, tokens.size() / 2));
  const auto prompt = tokens.first(tokens.size() - reply.size());
  Compression compression{.key_type = options.key_type, .value_type = options.value_type};
  compression.method = kWholeMethod;
  Sequence plain(MakePlan(model, compression));
  compression.method = "exact";
  compression.budget = kResidentEntries;
  // It spills little, so even a folder in memory will do.
  compression.spill_dir = std::filesystem::temp_directory_path();
  Sequence odd(MakePlan(model, compression));

  Drive(Prefiller(plain).Append(prompt), stop);
  for (size_t turn = 0, done = 0; done < prompt.size(); ++turn, done = odd.cache.tokens_seen()) {
    const size_t count = turn < kPromptBatches.size() ? kPromptBatches.at(turn) : prompt.size();
    Drive(Prefiller(odd).Append(prompt.subspan(done, std::min(count, prompt.size() - done))), stop);
  }
  for (size_t turn = 0, done = 0; done < reply.size() && odd.logits == plain.logits; ++turn) {
    const auto some = reply.subspan(done, std::min(kReplyBatches.at(turn), reply.size() - done));
    for (const Token token : some) Drive(Step(plain, token), stop);
    if (some.size() > 1) {
      Drive(Prefiller(odd, {}, TokenRole::kReply).Append(some), stop);
    } else {
      Sequence other = odd;
      StepTogether(std::array{&other, &odd}, std::array{prompt[0], some[0]}, stop);
    }
    done += some.size();
  }
  return odd.logits == plain.logits;
}

}  // namespace kvsift

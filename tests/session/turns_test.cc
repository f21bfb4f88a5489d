#include <gmock/gmock.h>

#include "runtime/engine.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/models.h"

namespace kvsift {
namespace {

Sequence EmptySequence(Compression compression) {
  compression.key_type = compression.value_type = CacheType::kF32;
  return Sequence(MakePlan(TinyModel(), compression));
}

TEST(Turns, GoingBackLeavesNoTrace) {
  for (const char* method : {"none", "kvzip", "adakv(snapkv)", "expectedattention", "keyrerotation(knorm)"}) {
    Sequence straight = EmptySequence({.method = method});
    Drive(Prefiller(straight).ReadTurn(Tokens(200)));
    Sequence detour = straight;
    Drive(Prefiller(detour).Append(Tokens(90, 2)));
    ASSERT_LE(detour.RewindLimit(), 200) << method;
    detour.Rewind(200);
    for (Sequence* sequence : {&straight, &detour}) Drive(Prefiller(*sequence).Append(Tokens(10, 3)));
    EXPECT_EQ(detour.logits, straight.logits) << method;
  }
}

TEST(Turns, NothingGoesBackPastACutOrPastAttentionThatWasCounted) {
  for (const Compression& compression : {Compression{.method = "tova", .budget = 64}, Compression{.method = "h2o"}}) {
    Sequence sequence = EmptySequence(compression);
    Drive(Prefiller(sequence).ReadTurn(Tokens(200)));
    Drive(Prefiller(sequence).Append(Tokens(90, 2)));
    EXPECT_EQ(sequence.RewindLimit(), 290) << compression.method;
  }
}

TEST(Turns, ARatioHoldsOverAllTheTurns) {
  for (const char* method : {"kvzip", "adakv(snapkv(16))", "expectedattention", "h2o"}) {
    Sequence sequence = EmptySequence({.method = method, .ratio = 0.75});
    for (uint32_t turn = 0; turn < 3; ++turn) {
      Drive(Prefiller(sequence).ReadTurn(Tokens(300, turn)));
      // A method that records queries has not seen those of the replies, so it leaves them whole.
      const double whole = sequence.plan->method.needs.recorders.empty() ? 0 : 20 * turn;
      const CacheStats stats = sequence.Stats();
      EXPECT_NEAR(stats.entries_mean, whole + (stats.tokens_seen - whole) / 4, 2) << method << ", turn " << turn;
      Drive(Prefiller(sequence).Append(Tokens(20, 9)));
    }
  }
}

}  // namespace
}  // namespace kvsift

#include <future>
#include <thread>

#include "support/errors.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::SizeIs;

TEST(Session, AForkAndItsParentDoNotAffectEachOther) {
  const auto read = [] {
    Session session(TinyModel(), {.method = "adakv(snapkv)", .budget = 100});
    session.Read(Tokens(700));
    return session;
  };
  Session alone = read();
  alone.Force(Tokens(30, 3));
  Session parent = read();
  parent.Fork().Force(Tokens(50, 2));
  Session fork = parent.Fork();
  parent.Force(Tokens(50, 4));
  fork.Force(Tokens(30, 3));
  EXPECT_EQ(Logits(fork), Logits(alone));
  EXPECT_EQ(fork.kept(), alone.kept());
}

TEST(Session, ForksRunOnSeveralThreads) {
  Session parent(TinyModel(), {.method = "kvzip", .budget = 100});
  parent.Read(Tokens(300));
  const auto decode = [](Session session) {
    session.Force(Tokens(40, 2));
    return Logits(session);
  };
  auto other = std::async(std::launch::async, decode, parent.Fork());
  const std::vector<float> here = decode(parent.Fork());
  EXPECT_EQ(other.get(), here);
}

TEST(Session, SinksAndPinsBelongToTheSequenceNotToAChunk) {
  Session session(TinyModel(), {.method = "streamingllm(n_sink=2)", .budget = 8, .chunk = 16});
  session.Read(Tokens(50));
  session.Read(Tokens(50, 2), 3);
  EXPECT_THAT(Heads(session), Each(ElementsAre(0, 1, 50, 51, 52, 97, 98, 99)));
}

TEST(Session, ARatioIsOfTheWholeTextWhateverTheChunk) {
  for (const size_t chunk : {0, 1, 100, 512}) {
    Session session(TinyModel(), {.method = "snapkv", .ratio = 0.9, .chunk = chunk});
    session.Read(Tokens(1000));
    session.Append(Tokens(5));
    session.Force(Tokens(3));
    EXPECT_THAT(Heads(session), Each(SizeIs(108))) << "chunk " << chunk;
  }
}

TEST(Session, AShortPromptIsLeftAlone) {
  for (const auto& [tokens, kept] : {std::pair{127, 127}, std::pair{128, 64}}) {
    Session session(TinyModel(), {.method = "streamingllm"});
    session.Read(Tokens(tokens));
    EXPECT_THAT(Heads(session), Each(SizeIs(kept)));
  }
}

TEST(Session, KnormSkipsLayersAndWaitsForPruneAfter) {
  Session session(TinyModel(), {.method = "knorm(skip_layers=[1], prune_after=201)", .ratio = 0.5});
  session.Read(Tokens(200));
  EXPECT_THAT(Heads(session), Each(SizeIs(200)));
  session.Read(Tokens(1));
  EXPECT_THAT(session.kept(), ElementsAre(Each(SizeIs(101)), Each(SizeIs(201)), Each(SizeIs(101))));
}

TEST(Session, AByteLimitHoldsAtThePeakAndIsPutToUse) {
  const auto run = [](size_t limit) {
    Session session(LongTinyModel(), {.method = "kvzip", .kv_memory = limit});
    session.Read(Tokens(kIsSanitized ? 3500 : 8000));
    session.Force(Tokens(200));
    EXPECT_GE(session.stats().peak_bytes, 0.8 * static_cast<double>(limit));
  };
  run(2'000'000);
  for (const size_t limit : {300'000, 700'000, 2'000'000})
    ExpectResidentWithin(limit + kOutsideLimit, [&] { run(limit); });
}

TEST(Session, BadInputChangesNothing) {
  Session session(TinyModel(), {.method = "adakv(snapkv)", .budget = 100});
  session.Read(Tokens(150));
  Session untouched = session.Fork();
  EXPECT_THAT([&] { session.Read(Tokens(4000), 5); }, FailsWith("longer than the context of 4096"));
  EXPECT_THAT([&] { session.Read(Tokens(90), 90); }, FailsWith("cannot hold the 154"));
  EXPECT_THAT([&] { session.Append(std::vector<Token>{1, 256}); }, FailsWith("token id 256"));
  EXPECT_THAT([&] { session.Force(std::vector<Token>{1, -1}); }, FailsWith("token id -1"));
  EXPECT_THAT([&] { session.Generate({}); }, FailsWith("no tokeniser"));
  session.Read(Tokens(200, 2));
  untouched.Read(Tokens(200, 2));
  EXPECT_EQ(session.kept(), untouched.kept());
  EXPECT_EQ(Logits(session), Logits(untouched));
}

TEST(Session, ACancelledReadCanBeResumed) {
  const std::vector<Token> tokens = Tokens(4000);
  Session whole(TinyModel());
  whole.Read(tokens);

  // The stop comes from another thread, so it usually lands inside a forward pass.
  std::stop_source stop;
  std::jthread stopper;
  const auto on_progress = [&](size_t done, size_t /*total*/) {
    if (done == 2048) {
      stopper = std::jthread([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        stop.request_stop();
      });
    }
    if (done == 3072) stopper.join();
  };
  Session session(TinyModel());
  EXPECT_THROW(session.Read(tokens, 0, {.on_progress = on_progress, .stop = stop.get_token()}), Cancelled);
  session.Read(std::span(tokens).subspan(session.stats().tokens_seen));
  EXPECT_EQ(Logits(session), Logits(whole));
}

}  // namespace
}  // namespace kvsift

// What must hold for every registered method, so a new one is tested without being named here.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <numeric>

#include "base/strings.h"
#include "kvsift/methods.h"
#include "methods/registry.h"
#include "runtime/engine.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

/// What a method cannot do without. Side files hold random numbers for the tiny model; that in tests/data has format 1.
std::string Required(const std::string& method, const ParameterInfo& parameter) {
  const std::map<std::string, std::string> files = {{"kvzap", "kvzap_mlp.safetensors"},
                                                    {"fastkvzip", "fastkvzip.safetensors"},
                                                    {"lukv", "lukv.npy"},
                                                    {"restorekv", "restorekv"},
                                                    {"triattention", "triattention.safetensors"},
                                                    {"expectedattentionstats", "stats.safetensors"}};
  if (parameter.name == "file") {
    return Cat("'tests/", files.contains(method) ? "parity/side/" + files.at(method) : "data/tiny-v1.cal.json", "'");
  }
  if (parameter.accepts == "a method") return method == "block" ? "keydiff" : "snapkv";
  // Windows are shrunk to suit short sequences.
  const std::map<std::string, std::string> others = {{"presses", "[snapkv, keydiff]"},
                                                     {"prefilling_press", "kvzip"},
                                                     {"decoding_press", "decoding(expectedattention)"},
                                                     {"compression_ratios", "[0.2, 0.9, 0.5]"},
                                                     {"skip_layers", "[]"},
                                                     {"n_recent", "20"},
                                                     {"recent_size", "20"},
                                                     {"sink_size", "20"},
                                                     {"sliding_window_size", "20"},
                                                     {"lag_size", "16"},
                                                     {"chunk_size", "100"},
                                                     {"chunk_length", method == "chunk" ? "100" : ""}};
  return others.contains(parameter.name) ? others.at(parameter.name) : "";
}

std::vector<std::string> Expressions() {
  const std::string file = "file='tests/data/tiny-v1.cal.json'";
  std::vector<std::string> expressions = {"simlayerkv(n_recent=20, probe=decode)",
                                          "finch(chunk_length=30, heads=layer)",
                                          "finch(rerotate_keys=false)",
                                          "keyrerotation(adakv(h2o))",
                                          "keyrerotation(qfilter(" + file + "))",
                                          "adakv(elastic)",
                                          "keyrerotation(simlayerkv(n_recent=20))",
                                          "kvzip(kvzip_plus_normalization=true, layerwise=true)",
                                          "keyrerotation(kvzip)",
                                          "kvcompose(structured=false, add_v_norm=true)",
                                          "criticaladakv(compactor(chunk_size=40))",
                                          "chunk(cap, chunk_length=50)",
                                          "chunk(cur(use_random_leverage=true), chunk_length=50)",
                                          "merging(adakv(chunkkv(kvzip)))",
                                          "dms(noncausalattn(chunk_size=30), sliding_window_size=8, decoding=true)"};
  for (const MethodInfo& method : ListMethods()) {
    std::vector<std::string> arguments;
    for (const ParameterInfo& parameter : method.parameters) {
      if (const std::string value = Required(method.name, parameter); !value.empty())
        arguments.push_back(parameter.name + "=" + value);
    }
    const std::string expression = Cat(method.name, '(', Join(arguments, ", "), ')');
    // `none` and `think` take no size, and they and those that spill have tests of their own.
    const Method built = BuildMethod(ParseExpression(expression), Compat::kNone);
    if (built.scorer && built.schedule.takes_size && !built.Spills()) expressions.push_back(expression);
  }
  return expressions;
}

class EveryMethod : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Registry, EveryMethod, testing::ValuesIn(Expressions()), [](const auto& expression) {
  return Cat(expression.param.substr(0, expression.param.find('(')), '_', expression.index);
});

size_t Between(size_t low, size_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

void AssertSound(const Session& session, size_t pinned, std::optional<size_t> budget) {
  RC_ASSERT(session.stats().entries_mean <= static_cast<double>(budget.value_or(session.stats().tokens_seen)));
  std::vector<uint32_t> prefix(pinned);
  std::iota(prefix.begin(), prefix.end(), 0);
  for (const std::vector<uint32_t>& head : Heads(session)) {
    RC_ASSERT(!head.empty());
    RC_ASSERT(std::ranges::adjacent_find(head, std::greater_equal()) == head.end());
    RC_ASSERT(head.back() < session.stats().tokens_seen);
    RC_ASSERT(std::ranges::includes(head, prefix));
  }
  RC_ASSERT(std::ranges::all_of(session.logits(), [](float logit) { return std::isfinite(logit); }));
}

TEST_P(EveryMethod, IsSoundAndRepeatableAtAnyLengthSizeAndChunk) {
  EXPECT_TRUE(rc::check([&] {
    Compression compression{.method = GetParam(), .chunk = Between(0, 2) * Between(1, 100), .min_tokens = 0};
    compression.key_type = static_cast<CacheType>(Between(0, 3));
    compression.value_type = static_cast<CacheType>(Between(0, 3));
    if (Between(0, 1) == 0) {
      compression.ratio = static_cast<double>(Between(0, 999)) / 1000;
    } else {
      compression.budget = Between(90, 200);
    }
    const std::vector<Token> context =
        Tokens(Between(0, 1) == 0 ? Between(0, 300) : Between(0, 8) * Between(0, 8), Between(0, 1000));
    const std::vector<Token> question = Tokens(Between(1, 9), 2);
    const std::vector<Token> continuation = Tokens(Between(1, 12), 3);
    const size_t pinned = Between(0, std::min<size_t>(context.size(), 20));
    const Model& model = Between(0, 9) == 0 ? ThreadedTinyModel() : TinyModel();
    const auto run = [&] {
      Session session(model, compression);
      session.ReadWithQuestion(context, question, pinned);
      AssertSound(session, pinned, compression.budget);
      session.Force(continuation);
      AssertSound(session, pinned, compression.budget);
      return session;
    };
    const Session session = run();
    const size_t added = session.stats().tokens_seen - (context.size() + question.size() + continuation.size());
    RC_ASSERT(added == 0 || (GetParam().starts_with("restorekv") && added == 8));
    for (const auto& head : Heads(session)) RC_ASSERT(head.back() + 1 == session.stats().tokens_seen);
    const Session again = run();
    RC_ASSERT(again.kept() == session.kept());
    RC_ASSERT(Logits(again) == Logits(session));
  }));
}

TEST_P(EveryMethod, ARatioFreesMemory) {
  Session session(TinyModel(), {.method = GetParam(), .ratio = 0.6});
  session.Read(Tokens(2999), 7);
  session.Force(Tokens(1));
  const CacheStats stats = session.stats();
  // Whole heads and layers go in steps; other methods meet the ratio.
  EXPECT_GE(stats.ratio, 0.599);
  EXPECT_LE(stats.ratio, stats.streaming_heads > 0 ? 0.67 : 0.601);
  // This model's small heads make tags, notes and recorded queries weigh more than they do in a real one.
  EXPECT_LE(stats.bytes, 1.25 * (1 - stats.ratio) * static_cast<double>(stats.full_bytes));
}

/// Uncut, these tokens would take 6.6 MB in f16, and 2.9 MB quantised.
void ExpectWithinLimit(const Compression& compression) {
  const auto run = [&](size_t tokens) {
    Session session(LongTinyModel(), compression);
    session.Read(Tokens(tokens), 7);
    session.Force(Tokens(100));
  };
  if (!kIsSanitized) run(600);
  ExpectResidentWithin(compression.kv_memory.value_or(0) + kOutsideLimit, [&] { run(kIsSanitized ? 1100 : 8000); });
}

TEST_P(EveryMethod, AByteLimitHolds) { ExpectWithinLimit({.method = GetParam(), .kv_memory = 400'000}); }

TEST_P(EveryMethod, QuantisedPagesHoldMoreWithinAByteLimit) {
  Compression compression{.method = GetParam(), .kv_memory = 400'000};
  const double halves = static_cast<double>(MakePlan(TinyModel(), compression).budget.value_or(0));
  compression.key_type = CacheType::kQ8;
  compression.value_type = CacheType::kQ4;
  ExpectWithinLimit(compression);
  EXPECT_GT(MakePlan(TinyModel(), compression).budget, 1.7 * halves);
}

TEST_P(EveryMethod, ASharedReadingGivesWhatItsOwnDoes) {
  std::vector<Plan> plans;
  for (const std::string& method :
       {GetParam(), std::string("h2o"), std::string("compactor"), std::string("snapkv(100)")}) {
    plans.push_back(MakePlan(
        TinyModel(),
        {.method = method, .ratio = 0.6, .chunk = 0, .key_type = CacheType::kF32, .value_type = CacheType::kF32}));
  }
  if (!plans[0].CanShareReading()) {
    EXPECT_TRUE(plans[0].WaitsForDecode());
    return;
  }
  // No token twice: in the first layer, equal tokens tie.
  std::vector<Token> context(250);
  std::iota(context.begin(), context.end(), 0);
  const std::vector<Token> question = {250, 251, 252};
  Sequence shared(SharedPlan(plans));
  Drive(Prefiller(shared).Read(context, {}, 5));
  Prefiller(shared).ForkAs(plans[1]);
  Sequence fork = Prefiller(shared).ForkAs(plans[0]);
  Drive(plans[0].TakesQuestion() ? Prefiller(fork).Read({}, question, 0) : Prefiller(fork).Append(question));
  const Session forked(std::make_unique<Sequence>(fork));
  Session own(TinyModel(), plans[0].asked);
  own.ReadWithQuestion(context, question, 5);
  EXPECT_EQ(forked.kept(), own.kept());
  EXPECT_EQ(forked.stats().bytes, own.stats().bytes);
  EXPECT_THAT(Logits(forked), testing::Pointwise(testing::FloatNear(1e-3), Logits(own)));
}

TEST_P(EveryMethod, ASavedSessionGoesOnExactly) {
  const TemporaryFile file("session.kvs", "");
  for (Compression compression : {Compression{.ratio = 0.6}, Compression{.budget = 120, .key_type = CacheType::kQ8}}) {
    compression.method = GetParam();
    Session kept(TinyModel(), compression);
    kept.ReadWithQuestion(Tokens(250), Tokens(6, 2), 5);
    // Once before the first decode step, for which some methods wait, and once between two cuts.
    for (const size_t steps : {5, 40}) {
      kept.Save(file.path);
      Session loaded = Session::Load(TinyModel(), file.path);
      EXPECT_EQ(Logits(loaded), Logits(kept));
      for (Session* session : {&kept, &loaded}) session->Force(Tokens(steps, 3));
      EXPECT_EQ(loaded.kept(), kept.kept());
      EXPECT_EQ(Logits(loaded), Logits(kept));
    }
  }
}

TEST_P(EveryMethod, AnEndlessSessionOutlastsItsContext) {
  static const Model model("tests/parity/model.gguf", {.threads = 1, .context = 256});
  Session session(model, {.method = GetParam(), .budget = 100, .endless = true});
  session.ReadWithQuestion(Tokens(400), Tokens(6, 2), 5);
  session.Append(Tokens(200, 3));
  session.Force(Tokens(140, 4));
  EXPECT_GE(session.stats().tokens_seen, 746);
  EXPECT_LT(session.stats().context_used, 256);
  EXPECT_LE(session.stats().entries_mean, 100);
  for (const auto& head : Heads(session)) EXPECT_THAT(head, testing::IsSupersetOf({0, 1, 2, 3, 4}));
}

TEST_P(EveryMethod, UnderExactItGivesTheWholeCachesLogitsUnlessItMovesPositions) {
  const Compression compression = InF32({.method = Cat("exact(", GetParam(), ')'), .budget = 120, .chunk = 100});
  if (const Method method = BuildMethod(ParseExpression(GetParam()), Compat::kNone);
      method.Renumbers() || method.restoration) {
    EXPECT_THAT([&] { compression.Validate(); }, FailsWith("positions"));
    return;
  }
  const TemporaryFile file("exact.kvs", "");
  Session session(TinyModel(), compression);
  Session whole(TinyModel(), InF32({.method = "none"}));
  for (Session* each : {&session, &whole}) each->ReadWithQuestion(Tokens(300), Tokens(6, 2), 5);
  session.Save(file.path);
  Session loaded = Session::Load(TinyModel(), file.path);
  for (Session* each : {&session, &loaded, &whole}) each->Force(Tokens(12, 3));
  EXPECT_LE(session.stats().entries_mean, 120);
  for (const Session* each : {&session, &loaded}) EXPECT_LT(RelativeDistance(each->logits(), whole.logits()), 1e-4);
}

TEST_P(EveryMethod, KeepingEverythingChangesNothing) {
  Session plain(TinyModel());
  plain.Read(Tokens(300));
  for (Compression compression : {Compression{.ratio = 0}, Compression{.budget = 300}}) {
    compression.method = GetParam();
    Session session(TinyModel(), compression);
    session.Read(Tokens(300));
    EXPECT_EQ(session.kept(), plain.kept());
    EXPECT_THAT(Logits(session), testing::Pointwise(testing::FloatNear(1e-3), Logits(plain)));
  }
}

}  // namespace
}  // namespace kvsift

// The reference reads everything anew as one prompt, on one thread and in memory, and then takes single steps.
#include <gmock/gmock.h>

#include <random>

#include "base/strings.h"
#include "eval/same_bits.h"
#include "kvsift/service.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"
#include "store/cache_file.h"
#include "support/costs.h"
#include "support/families.h"
#include "support/quantized.h"
#include "support/resident.h"

namespace kvsift {
namespace {

template <typename Item>
Item OneOf(std::initializer_list<Item> items, std::mt19937& random) {
  return std::data(items)[random() % items.size()];
}

void Extend(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// All that must not matter.
struct Circumstances {
  Circumstances(const std::string& path, std::mt19937& random)
      : model(path, {.threads = OneOf<size_t>({1, 1, 2, 3}, random),
                     .micro_batch = OneOf<size_t>({5, 13, 30, 64, 101, 512}, random)}) {
    whole.key_type = OneOf({CacheType::kF16, CacheType::kQ8, CacheType::kQ4}, random);
    whole.value_type = OneOf({whole.key_type, CacheType::kF16}, random);
    // On a slow disk, drafts are as long and as branched as they can be.
    if (random() % 3 > 0) FixCosts(model, OneOf({1e5, 1e7, 1e10}, random));
    compression = whole;
    compression.method = OneOf({"none", "exact", "exact", "exact", "exact(keydiff)"}, random);
    if (compression.method == "exact" && random() % 3 > 0) {
      const Plan plan = MakePlan(model, compression);
      compression.kv_memory = 2 * plan.HeldBytes(kRoundRoom + random() % 100, kMaxTokens) + 50'000;
    } else if (compression.method != "none") {
      compression.budget = 100 + random() % 100;
    }
  }

  std::string Text() const {
    return Cat(model.info().threads, " threads, -ub ", model.engine().micro_batch(), ", ", compression.method,
               ", budget ", compression.budget.value_or(0), ", bytes ", compression.kv_memory.value_or(0));
  }

  Model model;
  Compression whole{.method = "none"};
  Compression compression;
};

class SameBits : public testing::TestWithParam<std::tuple<std::string, llama_ftype>> {
 protected:
  /// Each test has cases of its own, and --gtest_random_seed gives others.
  static void Check(const std::function<void(std::mt19937&)>& property) {
    const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
    for (size_t number = 0; number < (kIsSanitized ? 1 : 5) && !HasFailure(); ++number) {
      const std::string key = Cat(name, ' ', GTEST_FLAG_GET(random_seed), ' ', number);
      SCOPED_TRACE(key);
      std::seed_seq seed(key.begin(), key.end());
      std::mt19937 random(seed);
      property(random);
    }
  }

  /// It repeats itself, so that there is something to quote.
  std::vector<Token> Text(size_t most, std::mt19937& random) const {
    std::vector<Token> tokens = RandomTokens(plain_, 1 + random() % most, random());
    for (size_t i = 24; i < tokens.size(); ++i) tokens[i] = random() % 4 > 0 ? tokens[i - 24] : tokens[i];
    return tokens;
  }

  static Sampling AnySampling(std::mt19937& random) {
    return {.max_tokens = 1 + random() % 40,
            .temperature = OneOf({0.0F, 0.8F}, random),
            .seed = random(),
            .ignore_eos = true,
            .lookup = false};
  }

  QuantizedFamily file_{"wide_" + std::get<0>(GetParam()), std::get<1>(GetParam())};
  Model plain_{file_.path, {.threads = 1}};
};

TEST_P(SameBits, InASessionWhateverItsCircumstances) {
  Check([&](std::mt19937& random) {
    const Circumstances odd(file_.path, random);
    SCOPED_TRACE(odd.Text());
    std::vector<Session> sessions;
    sessions.emplace_back(odd.model, odd.compression);
    std::vector<Token> history;
    for (const size_t most : {700, 40}) {
      const std::vector<Token> text = Text(most, random);
      Extend(history, text);
      Session cold(plain_, odd.whole);
      cold.Append(history);
      const size_t split = random() % text.size();
      sessions[0].Append(std::span(text).first(split));
      if (random() % 3 == 0) {
        const TemporaryFile saved("same-bits.kvs", "");
        sessions[0].Save(saved.path);
        sessions[0] = Session::Load(odd.model, saved.path);
      }
      sessions[0].Append(std::span(text).subspan(split));
      ASSERT_TRUE(Logits(sessions[0]) == Logits(cold)) << history.size() << " tokens, " << text.size() << " new";

      for (size_t others = OneOf({0, 0, 1, 4, 8}, random); others > 0; --others)
        sessions.emplace_back(odd.model, odd.whole).Append(Text(20, random));
      Sampling sampling = AnySampling(random);
      const Generation expected = cold.Generate(sampling);
      sampling.lookup = random() % 2 == 0;
      ASSERT_TRUE(Session::GenerateTogether(sessions, sampling)[0].tokens == expected.tokens);
      ASSERT_TRUE(Logits(sessions[0]) == Logits(cold));
      Extend(history, expected.tokens);
      sessions.erase(sessions.begin() + 1, sessions.end());
    }
  });
}

/// Some of them start just before the edge of a page, a span or a window's first page.
TEST_P(SameBits, InEveryBranchOfADraft) {
  // A hybrid cannot branch, so its tree is one chain.
  const bool can_branch = !plain_.engine().needs_equal_items();
  Check([&](std::mt19937& random) {
    Circumstances odd(file_.path, random);
    if (odd.compression.method == "exact(keydiff)") odd.compression = odd.whole;
    SCOPED_TRACE(odd.Text());
    Engine& engine = odd.model.engine();
    const std::vector<Token> text =
        RandomTokens(plain_, OneOf({128, 512, 512, 1024}, random) - 1 - random() % 12, random());
    Sequence sequence(MakePlan(odd.model, odd.compression));
    Sequence cold(MakePlan(plain_, odd.whole));
    for (Sequence* each : {&sequence, &cold}) Drive(Prefiller(*each).Append(text));

    const size_t size = std::min({Residency(sequence).RoundTokens() + (odd.compression == odd.whole ? 32 : 0),
                                  engine.micro_batch(), kMostTreeTokens});
    const std::vector<Token> tokens = RandomTokens(plain_, size, random());
    std::vector<uint8_t> parents = {0};
    while (parents.size() < size) {
      const bool branches =
          can_branch && random() % 4 == 0 && DraftTree{parents}.branches() + 1 < engine.pass_sequences();
      parents.push_back(branches ? random() % parents.size() : parents.size() - 1);
    }
    const DraftTree tree{parents};
    std::vector<std::vector<float>> seen;
    const Follower follow = [&](std::span<const float> logits) {
      seen.emplace_back(logits.begin(), logits.end());
      return seen.size() < size ? std::optional(seen.size()) : std::nullopt;
    };
    BatchItem item{.cache = &sequence.cache, .tokens = size, .drafted = size - 1, .follow = &follow, .tree = tree};
    Drive(Residency(sequence).Prepare(item, Purpose::kStep));
    item.tentative = size - 1;
    sequence.Append(tokens, {}, TokenRole::kReply);
    sequence.cache.Branch(tree);
    engine.Forward({&item, 1}, {}, TokenRole::kReply);

    std::vector<Sequence> stepped;
    stepped.reserve(size);
    for (size_t node = 0; node < size; ++node) {
      stepped.push_back(node == 0 ? cold : stepped[parents[node]]);
      Drive(Step(stepped.back(), tokens[node]));
      ASSERT_TRUE(seen.at(node) == stepped.back().logits) << "node " << node << " after " << text.size();
    }
    const size_t kept = can_branch ? random() % size : size - 1;
    sequence.cache.KeepPath(tree, kept);
    for (Sequence* each : {&sequence, &stepped[kept]}) Drive(Step(*each, 7));
    ASSERT_EQ(sequence.cache.tokens(), stepped[kept].cache.tokens());
    ASSERT_TRUE(sequence.logits == stepped[kept].logits) << "node " << kept;
  });
}

/// Each token that was drawn, and how likely it was.
std::vector<std::pair<Token, float>> Draws(const Reply& reply) {
  std::vector<std::pair<Token, float>> draws;
  draws.reserve(reply.text.tokens.size());
  for (const DrawnToken& token : reply.text.tokens) draws.emplace_back(token.drawn.token, token.drawn.log_probability);
  return draws;
}

TEST_P(SameBits, InAServiceWhateverItHasKeptAndWhoeverElseAsks) {
  Check([&](std::mt19937& random) {
    Circumstances odd(file_.path, random);
    SCOPED_TRACE(odd.Text());
    const TemporaryFolder store("same-bits");
    const ServiceOptions options{
        .compression = odd.compression, .memory = odd.compression.kv_memory, .slots = 6, .store = store.path};
    std::optional<Service> service(std::in_place, odd.model, options);
    Service cold(plain_, {.compression = odd.whole});
    std::vector<std::vector<Token>> histories(1 + random() % 6, Text(600, random));
    for (size_t turn = 0; turn < 2; ++turn) {
      std::vector<Request> requests;
      for (std::vector<Token>& history : histories) {
        Extend(history, Text(40, random));
        requests.push_back({.prompt = history, .sampling = AnySampling(random), .alternatives = 1});
        requests.back().sampling.lookup = random() % 2 == 0;
      }
      for (size_t index = 0; Ticket& ticket : service->SubmitAll(requests)) {
        const auto draws = Draws(ticket.Finish());
        requests[index].reuses_cache = requests[index].sampling.lookup = false;
        ASSERT_TRUE(draws == Draws(cold.Submit(requests[index]).Finish()));
        for (const auto& [token, likelihood] : draws) histories[index].push_back(token);
        ++index;
      }
      if (random() % 2 == 0) service.emplace(odd.model, options);
    }
  });
}

std::string NameOf(const testing::TestParamInfo<SameBits::ParamType>& info) {
  std::string type = llama_ftype_name(std::get<1>(info.param));
  return std::get<0>(info.param) + "_" + type.substr(0, type.find(' '));
}

INSTANTIATE_TEST_SUITE_P(Each, SameBits,
                         testing::Combine(testing::Values("plain", "sliding", "hybrid", "experts"),
                                          testing::Values(LLAMA_FTYPE_MOSTLY_Q4_K_M)),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(Plain, SameBits, testing::Values(SameBits::ParamType("plain", LLAMA_FTYPE_MOSTLY_Q8_0)),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(Slow, SameBits,
                         testing::Combine(testing::Values("plain", "sliding", "hybrid", "experts"),
                                          testing::Values(LLAMA_FTYPE_MOSTLY_Q8_0, LLAMA_FTYPE_MOSTLY_Q4_0,
                                                          LLAMA_FTYPE_MOSTLY_Q6_K, LLAMA_FTYPE_MOSTLY_F16)),
                         NameOf);

TEST(Rereading, OnlyWeightsWithTwoPathsPayForIt) {
  for (const char* family : {"wide_plain", "wide_experts"}) {
    for (const llama_ftype type : {LLAMA_FTYPE_MOSTLY_Q8_0, LLAMA_FTYPE_MOSTLY_Q4_0, LLAMA_FTYPE_MOSTLY_Q6_K}) {
      const Model model(QuantizedFamily(family, type).path, {.threads = 1});
      EXPECT_EQ(model.engine().roles_differ(), type == LLAMA_FTYPE_MOSTLY_Q6_K) << family << type;
    }
  }
}

TEST(Rereading, AnIdleServiceHasTheReplyReadyForTheNextTurn) {
  for (const char* family : {"wide_plain", "wide_hybrid"}) {
    const QuantizedFamily weights(family, LLAMA_FTYPE_MOSTLY_Q4_K_M);
    const Model model(weights.path, {.threads = 1});
    Service service(model, {.slots = 1, .queue = 0});
    std::vector<Token> history = RandomTokens(model, 100);
    const Sampling sampling{.max_tokens = 80, .seed = 1, .ignore_eos = true};
    for (const auto& [token, likelihood] : Draws(service.Submit({.prompt = history, .sampling = sampling}).Finish()))
      history.push_back(token);
    // A request that does not need the reply neither waits for it nor loses it.
    service.Submit({.prompt = RandomTokens(model, 9, 2), .sampling = {.max_tokens = 0}}).Finish();
    Extend(history, RandomTokens(model, 7, 3));
    EXPECT_EQ(service.Submit({.prompt = history, .sampling = sampling}).Finish().timings.prompt.tokens, 7) << family;
    const TemporaryFile file("reread.kvs", "");
    EXPECT_EQ(service.SaveSlot(0, "", file.path).tokens, 267);
  }
}

TEST(Rereading, ASessionReadsOnlyItsReplyAgainAlsoAfterSaving) {
  for (const char* family : {"wide_plain", "wide_sliding", "wide_hybrid"}) {
    const QuantizedFamily weights(family, LLAMA_FTYPE_MOSTLY_Q4_K_M);
    const Model model(weights.path, {.threads = 1});
    Sequence sequence(MakePlan(model, {}));
    Drive(Prefiller(sequence).Append(RandomTokens(model, 300)));
    const TemporaryFile file("replied.kvs", "");
    Session session(std::make_unique<Sequence>(sequence));
    session.Force(RandomTokens(model, 150, 2));
    session.Save(file.path);
    sequence = CacheFile(file.path).Load(model);
    ASSERT_TRUE(sequence.HasReplyEntries() && sequence.RewindBeforeReply());
    EXPECT_EQ(sequence.cache.tokens_seen(), 300) << family;
  }
}

TEST(Rereading, ASessionThatIsStoppedMeanwhileKeepsItsReply) {
  const Model model(QuantizedFamily("wide_hybrid", LLAMA_FTYPE_MOSTLY_Q4_K_M).path, {.threads = 1});
  Session session(model);
  session.Append(RandomTokens(model, 50));
  session.Force(RandomTokens(model, 20, 2));
  const std::vector<float> logits = Logits(session);
  std::stop_source source;
  source.request_stop();
  EXPECT_THROW(session.Append(RandomTokens(model, 5, 3), {.stop = source.get_token()}), Cancelled);
  EXPECT_EQ(session.stats().tokens_seen, 70);
  EXPECT_EQ(Logits(session), logits);
}

class CheckedFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(CheckedFamily);

TEST_P(CheckedFamily, HasTheSameBits) {
  const QuantizedFamily file(GetParam(), LLAMA_FTYPE_MOSTLY_Q8_0);
  for (const std::string& path : {file.path, FamilyPath(GetParam())})
    EXPECT_TRUE(HasSameBits(Model(path, {.threads = 1}), {}, RandomTokens(Babbler(), 300), {})) << path;
}

}  // namespace
}  // namespace kvsift

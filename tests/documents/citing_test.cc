#include <gmock/gmock.h>

#include "cache/evicting/head_view.h"
#include "kvsift/document.h"
#include "session/citing/glances.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "support/families.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

class CitingFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(CitingFamily);

TEST_P(CitingFamily, AGlanceIsTheAttentionKernelsHighestWeightInMemoryAndOnDisk) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128});
  const auto read = [&](const Compression& compression) {
    Sequence sequence(MakePlan(model, InF32(compression)));
    Drive(Prefiller(sequence).Append(RandomTokens(model, 300, 1)));
    sequence.cache.heads().signals().ResizeRings(3, 0);
    Drive(sequence.Pass(RandomTokens(model, 3, 2), {.rings = true}, Purpose::kWithinText));
    return sequence;
  };
  const Sequence whole = read({.method = "knorm", .ratio = 0});
  const Sequence resident = read({});
  const Sequence spilled = read({.method = "exact", .budget = 64});
  std::vector<bool> citable(290, true);
  std::fill_n(citable.begin(), 20, false);
  for (const HeadId id : whole.cache.heads().head_ids()) {
    const HeadView head(whole.cache.heads(), id);
    for (const Sequence* sequence : {&whole, &resident, &spilled}) {
      const std::vector<Glance> glances = GlancesOf(sequence->cache, id, 3, citable);
      for (size_t member = 0; member < head.shape().group; ++member) {
        std::vector<float> weights(head.size());
        head.RecentAttention({.tokens = 1, .member = member}, weights);
        const float highest = std::ranges::max(std::span(weights).subspan(20, 270));
        const Glance glance = glances[2 * head.shape().group + member];
        ASSERT_NEAR(glance.weight, highest, 1e-2 * highest + 1e-12);
        ASSERT_NEAR(weights[glance.token], highest, 1e-2 * highest + 1e-12);
      }
    }
  }
}

Files ThreeFiles() {
  const std::string prose = ContentOf("examples/station-handbook.txt");
  return {{{"a.txt", prose.substr(0, 700)},
           {"b.pdf", "Nothing here.\n\nThe cellar is cold. The code of the cellar is 4817. It is dark.\n\n", {0, 15}},
           {"c.txt", "\n\nThe kitchen is warm.\nThe cook of the kitchen is called Brunhilde.\n"}}};
}

TEST(Citing, ARealModelsSourcesAreWhereItsFactsStand) {
  for (const Compression& compression : {Compression{.method = "none"}, {.method = "exact", .budget = 100}}) {
    Document document = Document::FromFiles(DemoModel(), ThreeFiles(), compression);
    const auto first_source = [&](const std::string& question, const std::string& answer) {
      return document.Cite(question, {.tokens = DemoModel().Tokenize(answer)}).at(0);
    };
    EXPECT_THAT(first_source("What is the code of the cellar?", "The code is 4817."),
                testing::FieldsAre("b.pdf", 3, 2, "The code of the cellar is 4817.", testing::Gt(0.3), ""));
    EXPECT_THAT(
        first_source("Who cooks?", "Brunhilde cooks."),
        testing::FieldsAre("c.txt", 4, 0, "The cook of the kitchen is called Brunhilde.", testing::Gt(0.3), ""));
  }
}

TEST(Citing, EveryKindOfMethodCitesWithinItsLimitAndChangesNoAnswer) {
  const Sampling sampling{.max_tokens = 80, .seed = 1, .ignore_eos = true};
  for (const char* method :
       {"exact", "recall", "exact(snapkv)", "kvzip", "h2o", "streamingllm", "finch", "decoding(knorm)"}) {
    const size_t limit = 450'000;
    Document document = Document::FromFiles(Babbler(), ThreeFiles(), {.method = method, .kv_memory = limit});
    const Generation answer = document.Ask("Who?", sampling);
    EXPECT_FALSE(document.Cite("Who?", answer).empty()) << method;
    EXPECT_EQ(document.Ask("Who?", sampling).tokens, answer.tokens) << method;
    EXPECT_LE(document.stats().peak_bytes, limit) << method;
  }
  Document narrowed = Document::FromFiles(Babbler(), ThreeFiles(), {.method = "think(0.5)"});
  EXPECT_FALSE(narrowed.Cite("Who?", narrowed.Ask("Who?", sampling)).empty());
}

}  // namespace
}  // namespace kvsift

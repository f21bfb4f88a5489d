#include <gmock/gmock.h>

#include "kvsift/check.h"
#include "kvsift/document.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/pictures.h"

namespace kvsift {
namespace {

struct Pairing {
  const char* family;
  const char* projector;
  size_t patches;  // Of a picture of 420 x 308.
};

class Pictured : public testing::TestWithParam<Pairing> {
 protected:
  Model model_{
      FamilyPath(GetParam().family),
      {.threads = 1, .micro_batch = 150, .projector = FamilyPath(GetParam().projector + std::string("-mmproj"))}};
  std::vector<Image> images_ = {Image(Bitmap(420, 308))};
  Sampling brief_{.max_tokens = 4, .temperature = 0};
};
INSTANTIATE_TEST_SUITE_P(Each, Pictured,
                         testing::Values(Pairing{"qwen2", "llava", 576}, Pairing{"qwen2vl", "qwen2vl", 165},
                                         Pairing{"qwen35", "qwen2vl", 165}, Pairing{"gemma3", "gemma3", 144},
                                         Pairing{"gemma4", "gemma4", 140}, Pairing{"gemma4_unshared", "gemma4", 140}),
                         [](const auto& pairing) { return pairing.param.family; });

TEST_P(Pictured, MatchesStock) {
  const CheckResult result = CheckAgainstStock(model_, {.prefill = 40, .steps = 4, .images = images_});
  EXPECT_GE(result.prefill, 40 + GetParam().patches);
  EXPECT_LT(result.error, 1e-3);
}

TEST_P(Pictured, CompressesSavesAndLoads) {
  const TemporaryFile file("pictured.kvs", "");
  for (const char* method : {"elastic", "snapkv(16)", "kvzip"}) {
    SCOPED_TRACE(method);
    Document document(model_, "A harbour.", {.method = method, .ratio = 0.5}, {}, images_);
    document.Save(file.path);
    EXPECT_NEAR(document.stats().ratio, 0.5, 0.01);
    Document loaded = Document::Load(model_, file.path);
    EXPECT_EQ(loaded.Ask("What is it?", brief_).tokens, document.Ask("What is it?", brief_).tokens);
    ASSERT_EQ(loaded.kept_map().tiles.size(), 1);
    EXPECT_EQ(loaded.kept_map().tiles[0].tokens, GetParam().patches);
  }
}

TEST_P(Pictured, ABudgetHoldsWithinAnImage) {
  images_.emplace_back(Bitmap(420, 308, 2));
  for (const char* method : {"elastic", "streamingllm", "finch"}) {
    Document document(model_, "", {.method = method, .budget = 100, .chunk = 64}, {}, images_);
    EXPECT_THAT(document.Ask("What is it?", brief_).tokens, testing::SizeIs(4)) << method;
    EXPECT_LE(document.stats().entries_mean, 100) << method;
  }
}

TEST(Pictures, NeedAProjectorThatFits) {
  const std::vector images = {Image(Bitmap(8, 8))};
  EXPECT_THAT([&] { Document(Babbler(), "", {}, {}, images); }, FailsWith("--mmproj"));
  EXPECT_THAT([] { Model(kBabblerPath, {.projector = kBabblerPath}); }, FailsWith("not a projector"));
  EXPECT_THAT([] { Model(FamilyPath("gemma3"), {.micro_batch = 64, .projector = FamilyPath("gemma3-mmproj")}); },
              FailsWith("-ub"));
}

}  // namespace
}  // namespace kvsift

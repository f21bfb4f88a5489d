#include "hub/model_files.h"

#include "support/errors.h"

namespace kvsift {
namespace {

using testing::ElementsAre;

std::vector<std::string> Choose(const std::string& quant, const std::string& file = "") {
  return ChooseModelFiles(
      {"README.md", "mmproj-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m-Q4_K.gguf", "m-BF16.gguf", "m.f16.gguf",
       "Q8_0/m-Q8_0-00002-of-00002.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf", "m-Q6_K-00001-of-00002.gguf"},
      quant, file);
}

TEST(ModelFiles, AQuantIsAWholeWordInAnyCase) {
  EXPECT_THAT(Choose(""), ElementsAre("m-Q4_K_M.gguf"));
  EXPECT_THAT(Choose("q4_k"), ElementsAre("m-Q4_K.gguf"));
  EXPECT_THAT(Choose("F16"), ElementsAre("m.f16.gguf"));
  EXPECT_THAT(Choose("F16", "m-BF16.gguf"), ElementsAre("m-BF16.gguf"));
  EXPECT_THAT(ChooseModelFiles({"z.gguf", "imatrix.gguf", "k.gguf"}, "", ""), ElementsAre("k.gguf"));
}

TEST(ModelFiles, ASplitModelComesWholeOrNotAtAll) {
  EXPECT_THAT(Choose("Q8_0"), ElementsAre("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"));
  EXPECT_THAT([] { Choose("Q6_K"); }, FailsWith("lacks \"m-Q6_K-00002-of-00002.gguf\""));
}

TEST(ModelFiles, AMissListsTheChoices) {
  EXPECT_THAT([] { Choose("Q2_K"); }, FailsWith("\"m-Q4_K.gguf\", \"m-Q4_K_M.gguf\""));
  EXPECT_THAT([] { ChooseModelFiles({"model.safetensors"}, "", ""); }, FailsWith("no GGUF"));
}

}  // namespace
}  // namespace kvsift

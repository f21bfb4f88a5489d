#include "methods/files/side_file.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "support/errors.h"
#include "support/files.h"

namespace kvsift {
namespace {

const ModelFacts kModel{
    {{1, 1, 2, 2, 1}}, {}, [] { return "abc"; }, [](const std::string& saved) { return saved == "abc"; }};
const SideData kData{{{{0.25F, -1}}}, {{0.5F}}};

std::string Replaced(const std::string& from, const std::string& to) {
  std::string text = SerializeSideFile(kData, kModel);
  return text.replace(text.find(from), from.size(), to);
}

TEST(SideFile, ReadsWhatItWrote) {
  const TemporaryFile file("side.json", SerializeSideFile(kData, kModel));
  EXPECT_EQ(LoadFilters(file.path, kModel), kData.filters);
  EXPECT_EQ(LoadGates(file.path, kModel), kData.gates);
}

TEST(SideFile, IsRefusedByCause) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {Replaced("abc", "abd"), "made for another model"},
      {Replaced("\"version\":1", "\"version\":2"), "another version"},
      {Replaced("kvsift-", "other-"), "another kind of file"},
      {Replaced("0.25,", ""), "bad filter in layer 0"},
      {Replaced("0.25", "1e300"), "bad filter in layer 0"},
      {Replaced("[[[0.25,-1.0]]]", "[]"), "1 layers of 1 KV heads"},
      {Replaced("]]]}", ""), "cut off"},
      {std::string(100'000, '['), "nested too deeply"},
  };
  for (const auto& [text, cause] : faults) {
    const TemporaryFile file("side.json", text);
    EXPECT_THAT([&] { LoadFilters(file.path, kModel); }, FailsWith(cause));
  }
  const TemporaryFile table("gates.tsv", "\n0,5\n");
  EXPECT_THAT([&] { LoadGates(table.path, kModel); }, FailsWith("line 2"));
}

RC_GTEST_PROP(SideFile, DamageLoadsTheRightShapeOrIsRefused, (char replacement, uint16_t place)) {
  std::string text = SerializeSideFile(kData, kModel);
  text[place % text.size()] = replacement;
  const TemporaryFile file("side.json", text);
  try {
    RC_ASSERT(LoadFilters(file.path, kModel).at(0).at(0).size() == 2U);
  } catch (const InputError& error) {
    RC_ASSERT(std::string(error.what()).find("side.json") != std::string::npos);
  }
}

}  // namespace
}  // namespace kvsift

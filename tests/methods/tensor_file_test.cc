#include "methods/files/tensor_file.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <iterator>

#include "base/strings.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

const std::string kSide = "tests/parity/side/";

std::string BytesOf(const std::string& name) {
  std::ifstream file(kSide + name, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

auto Opening(const Model& model, const std::string& method, const std::string& path) {
  return [=] { Session(model, {.method = Cat(method, "(file='", path, "')")}); };
}

const std::vector<std::pair<std::string, std::string>> kFiles = {
    {"kvzap", "kvzap_linear.safetensors"},           {"kvzap", "kvzap_mlp.safetensors"},
    {"fastkvzip", "fastkvzip.safetensors"},          {"qfilter", "qfilter.safetensors"},
    {"expectedattentionstats", "stats.safetensors"}, {"lukv", "lukv.npy"}};

TEST(PublishedFiles, OneForAnotherModelOrMethodIsRefused) {
  for (const auto& [method, name] : kFiles)
    EXPECT_THAT(Opening(DemoModel(), method, kSide + name), FailsWith("does not fit this model")) << name;
  EXPECT_THAT(Opening(DemoModel(), "restorekv", kSide + "restorekv"), FailsWith("another width"));
  EXPECT_THAT(Opening(TinyModel(), "restorekv", kSide), FailsWith("adapter_config.json"));
  EXPECT_THAT(Opening(TinyModel(), "kvzap", kSide + "stats.safetensors"), FailsWith("another method or model"));
  EXPECT_THAT(Opening(TinyModel(), "kvzap", kSide), FailsWith("model.safetensors"));
  EXPECT_THAT(Opening(TinyModel(), "kvzap", kSide + "lukv.npy"), FailsWith("not in the safetensors format"));
  EXPECT_THAT(Opening(TinyModel(), "lukv", kSide + "stats.safetensors"), FailsWith(".npy format"));
}

TEST(PublishedFiles, OneThatIsCutOffOrNotFiniteIsRefused) {
  for (const auto& [method, name] : kFiles) {
    const std::string whole = BytesOf(name);
    for (const size_t length : {size_t{0}, size_t{9}, size_t{60}, whole.size() - 1}) {
      const TemporaryFile file(name, whole.substr(0, length));
      EXPECT_THAT(Opening(TinyModel(), method, file.path), FailsWith("cut off")) << name << " at " << length;
    }
    const TemporaryFile file(name, whole.substr(0, whole.size() - 2) + "\xFF\xFF");
    EXPECT_THAT(Opening(TinyModel(), method, file.path), FailsWith("not finite")) << name;
  }
}

RC_GTEST_PROP(PublishedFiles, ADamagedHeaderIsRefusedOrHarmless, (uint32_t seed)) {
  std::mt19937 random(seed);
  const auto& [method, name] = kFiles[random() % kFiles.size()];
  std::string bytes = BytesOf(name);
  constexpr std::string_view kDamage = "0123456789-,[]{}\"\xFF";
  for (size_t left = 1 + random() % 3; left > 0; --left) bytes[random() % 400] = kDamage[random() % kDamage.size()];
  const TemporaryFile file(name, bytes);
  try {
    Session session(TinyModel(), {.method = Cat(method, "(file='", file.path, "')")});
    session.Read(Tokens(130));
    RC_ASSERT(session.stats().entries_mean == 65);
  } catch (const InputError& error) {
    RC_ASSERT(std::string_view(error.what()).starts_with("the side file"));
  }
}

}  // namespace
}  // namespace kvsift

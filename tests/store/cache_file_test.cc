#include "kvsift/cache_file.h"

#include <gmock/gmock.h>

#include <cstring>
#include <random>

#include "base/digest.h"
#include "base/files.h"
#include "kvsift/document.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/pictures.h"

namespace kvsift {
namespace {

// The preamble, as docs/files.md gives it.
constexpr size_t kVersionAt = 8;
constexpr size_t kLengthAt = 16;
constexpr size_t kChecksumAt = 24;
constexpr size_t kHeaderAt = 32;

Session SessionOf(const Compression& compression, size_t tokens = 150) {
  Session session(TinyModel(), compression);
  session.ReadWithQuestion(Tokens(tokens), Tokens(4, 2), 3);
  session.Force(Tokens(3, 3));
  return session;
}

std::string Saved(const Session& session) {
  const TemporaryFile file("saved.kvs", "");
  session.Save(file.path);
  return ContentOf(file.path);
}

Session Loaded(const std::string& bytes, const Model& model = TinyModel()) {
  return Session::Load(model, TemporaryFile("loaded.kvs", bytes).path);
}

void Put(std::string& bytes, size_t at, uint64_t number) { std::memcpy(&bytes[at], &number, sizeof number); }

/// With the right length and checksum, so that only the checks behind them can refuse it.
std::string Resealed(std::string bytes) {
  Put(bytes, kLengthAt, bytes.size());
  const TemporaryFile file("unsealed.kvs", bytes);
  Put(bytes, kChecksumAt, Checksum({OpenForReading(file.path, "file").get(), kHeaderAt, bytes.size()}));
  return bytes;
}

TEST(CacheFile, SaysWhatItHolds) {
  const Session session = SessionOf({.method = "adakv(snapkv(16))", .ratio = 0.5});
  const TemporaryFile file("described.kvs", Saved(session));
  const CacheFileInfo info = InspectCacheFile(file.path);
  EXPECT_EQ(info.version, 1);
  EXPECT_EQ(info.kind, "session");
  EXPECT_EQ(info.compression.method, "adakv(snapkv(16))");
  EXPECT_EQ(info.pieces.size(), 157);
  EXPECT_EQ(info.kept, session.kept());
  EXPECT_THAT(info.rope, testing::Not(testing::IsEmpty()));
}

TEST(CacheFile, NarrowKeysAndGatesComeBack) {
  for (const Compression& compression :
       {Compression{.method = "think(0.5, 8)"},
        Compression{.method = "dms(knorm, threshold=-5, sliding_window_size=8)"},
        Compression{.method = "decoding(tova, compression_interval=8, target_size=40)"}, Compression{}}) {
    Session kept = SessionOf(compression);
    Session loaded = Loaded(Saved(kept));
    for (Session* session : {&kept, &loaded}) session->Force(Tokens(20, 5));
    EXPECT_EQ(loaded.kept(), kept.kept()) << compression.method;
    EXPECT_EQ(Logits(loaded), Logits(kept)) << compression.method;
  }
}

TEST(CacheFile, HoldsNothingOfEvictedEntriesOrOtherSessions) {
  const Compression compression{.method = "knorm(skip_layers=[])", .ratio = 0.5};
  const Session session = SessionOf(compression);
  // A loaded session's pages have another past.
  EXPECT_EQ(Saved(Loaded(Saved(session))), Saved(session));
}

TEST(CacheFile, IsRefusedByCause) {
  const std::string good = Saved(SessionOf({.method = "tova"}));
  const auto with = [&](size_t at, uint64_t number) {
    std::string bytes = good;
    Put(bytes, at, number);
    return bytes;
  };
  std::string other_rope = good;
  other_rope[other_rope.find("\":\"", other_rope.find("\"rope\"")) + 3] ^= 1;
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "is cut off"},
      {good.substr(0, 20), "is cut off"},
      {good.substr(0, good.size() - 1), "is cut off"},
      {good + '\n', "bytes past its end"},
      {"GGUF" + good, "is not a kvsift cache file"},
      {with(kVersionAt, 2), "newer than this kvsift's 1"},
      {with(good.size() / 2, 12345), "checksum does not match"},
      {Resealed(with(kHeaderAt + 8, 0)), "its header"},
      {Resealed(other_rope), "other RoPE settings"}};
  for (const auto& fault : faults) EXPECT_THAT([&] { Loaded(fault.first); }, FailsWith(fault.second));
  EXPECT_THAT([&] { Loaded(good, Babbler()); }, FailsWith("another model"));
  const Model short_model(KVSIFT_SOURCE_DIR "/tests/parity/model.gguf", {.context = 100});
  EXPECT_THAT([&] { Loaded(good, short_model); }, FailsWith("Raise -c"));
  const TemporaryFile file("session.kvs", good);
  EXPECT_THAT([&] { Document::Load(TinyModel(), file.path); }, FailsWith("not a document"));
}

// The sample is a released file. Never write it again: add one for each new version.
TEST(CacheFile, Version1Opens) {
  const Compression compression{.method = "adakv(h2o)", .budget = 24, .value_type = CacheType::kQ8};
  Session fresh = SessionOf(compression, 60);
  Session stored = Session::Load(TinyModel(), KVSIFT_SOURCE_DIR "/tests/data/tiny-v1.kvs");
  EXPECT_EQ(stored.stats().tokens_seen, 67);
  for (Session* session : {&fresh, &stored}) session->Force(Tokens(30, 4));
  EXPECT_EQ(stored.kept(), fresh.kept());
  EXPECT_THAT(Logits(stored), testing::Pointwise(testing::FloatNear(2e-2), Logits(fresh)));
}

Model Seeing(const std::string& family) {
  return Model(FamilyPath(family), {.threads = 1, .projector = FamilyPath("qwen2vl-mmproj")});
}

TEST(CacheFile, Version1OpensWithImagesWindowsAndRecurrentStates) {
  const Model hybrid = Seeing("qwen35");
  const Model windowed(FamilyPath("gemma2"), {.threads = 1});
  Document pictured = Document::Load(hybrid, KVSIFT_SOURCE_DIR "/tests/data/hybrid-image-v1.kvs");
  EXPECT_THAT(pictured.kept_map().tiles, testing::ElementsAre(testing::Field(&KeptTile::tokens, 9)));
  std::string red = Bitmap(84, 84).substr(0, 54);
  for (size_t pixel = 0; pixel < size_t{84} * 84; ++pixel) red.append("\0\0\xFF", 3);
  const Sampling brief{.max_tokens = 8, .temperature = 0};
  EXPECT_EQ(pictured.Ask("What?", brief).tokens,
            Document(hybrid, "", pictured.compression(), {}, std::array{Image(red)}).Ask("What?", brief).tokens);
  Document stored = Document::Load(windowed, KVSIFT_SOURCE_DIR "/tests/data/windows-v1.kvs");
  std::string text;
  for (size_t i = 0; i < 50; ++i) text += "the sea, ";
  EXPECT_EQ(stored.Ask("What?", brief).tokens,
            Document(windowed, text, stored.compression()).Ask("What?", brief).tokens);
}

/// The offsets of what looks like a small count, which is where the structure is among all the keys and values.
std::vector<size_t> CountsIn(const std::string& bytes) {
  std::vector<size_t> offsets;
  for (size_t at = kHeaderAt; at + 8 <= bytes.size(); ++at) {
    const bool is_in_padding = bytes.compare(at - 8, 16, std::string(16, '\0')) == 0;
    if (bytes.compare(at + 2, 6, std::string(6, '\0')) == 0 && !is_in_padding) offsets.push_back(at);
  }
  return offsets;
}

void Damage(std::string& bytes, std::span<const size_t> counts, std::mt19937& random) {
  const size_t header_end = bytes.find("\"note\"");
  const size_t anywhere = kHeaderAt + random() % (bytes.size() - kHeaderAt - 8);
  const size_t count = counts[random() % counts.size()];
  const size_t digit = bytes.find_first_of("0123456789", bytes.find("\"compression\"") + random() % 500);
  switch (random() % 8) {
    case 0:
      bytes[kHeaderAt + random() % (header_end - kHeaderAt)] = static_cast<char>(random());
      break;
    case 1:
      bytes[digit] = static_cast<char>('0' + random() % 10);
      break;
    case 2:
      Put(bytes, anywhere, random() % 2 == 0 ? ~uint64_t{0} : random());
      break;
    case 3:
      bytes.erase(anywhere, 1 + random() % 8);
      break;
    case 4:
      Put(bytes, count, (uint64_t{1} << random() % 64) - random() % 2);
      break;
    case 5:
      // The schedule's state comes last.
      Put(bytes, bytes.size() - 8 * (1 + random() % 12), random() % 2 == 0 ? random() % 100 : random() % (1 << 30));
      break;
    default:
      bytes[count] = static_cast<char>(bytes[count] + random() % 5 - 2);
  }
}

void Fuzz(const std::string& good, const Model& model) {
  const std::vector<size_t> counts = CountsIn(good);
  std::mt19937 random(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0);
  size_t refused = 0;
  size_t used = 0;
  for (size_t run = 0; run < 300; ++run) {
    std::string bytes = good;
    Damage(bytes, counts, random);
    const TemporaryFile file("fuzzed.kvs", Resealed(bytes));
    try {
      InspectCacheFile(file.path);
      Session session = Session::Load(model, file.path);
      session.Force(Tokens(2, 4));
      session.Append(Tokens(20, 5));
      ASSERT_TRUE(std::ranges::all_of(session.logits(), [](float logit) { return std::isfinite(logit); })) << run;
      ++used;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::Not(testing::HasSubstr("\n"))) << run;
      ++refused;
    }
  }
  EXPECT_GT(refused, 50);
  EXPECT_GT(used, 20);
}

class CacheFileFuzz : public testing::TestWithParam<Compression> {};
INSTANTIATE_TEST_SUITE_P(
    Seeded, CacheFileFuzz,
    testing::Values(Compression{.method = "adakv(snapkv(8))", .budget = 30, .key_type = CacheType::kQ4},
                    Compression{.method = "kvzip", .budget = 60},
                    Compression{.method = "keyrerotation(h2o)", .budget = 30},
                    Compression{.method = "merging(expectedattention)", .budget = 30},
                    Compression{.method = "finch", .min_tokens = 0},
                    Compression{.method = "simlayerkv(n_recent=20, probe=decode)", .min_tokens = 0},
                    Compression{.method = "think(0.5, 8)", .min_tokens = 0}),
    [](const auto& run) { return run.param.method.substr(0, run.param.method.find('(')); });

TEST_P(CacheFileFuzz, AResealedFileIsRefusedOrWorks) { Fuzz(Saved(SessionOf(GetParam(), 80)), TinyModel()); }

TEST(CacheFile, AResealedFileWithAnImageIsRefusedOrWorks) {
  for (const char* family : {"qwen35", "gemma2"}) {
    const Model model = Seeing(family);
    const TemporaryFile file("pictured.kvs", "");
    Document(model, "A harbour.", {.method = "kvzip", .budget = 60}, {}, std::array{Image(Bitmap(84, 84))})
        .Save(file.path);
    Fuzz(ContentOf(file.path), model);
  }
}

}  // namespace
}  // namespace kvsift

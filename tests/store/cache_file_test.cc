#include "kvsift/cache_file.h"

#include <gmock/gmock.h>

#include <cstring>
#include <random>

#include "base/digest.h"
#include "base/files.h"
#include "base/json.h"
#include "kvsift/document.h"
#include "platform/atomic_file.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "store/cache_file.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/pictures.h"

namespace kvsift {
namespace {

// The preamble, as docs/format.md gives it.
constexpr size_t kVersionAt = 8;
constexpr size_t kLengthAt = 16;
constexpr size_t kChecksumAt = 24;
constexpr size_t kBodyAt = 32;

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

uint64_t ChecksumOf(const std::string& bytes) {
  const TemporaryFile stored("unsealed", bytes);
  return Checksum({OpenForReading(stored.path, "file").get(), 0, bytes.size()});
}

/// Gives the preamble the right length, and the checksum of the bytes from `sealed` on.
std::string Resealed(std::string bytes, size_t sealed) {
  Put(bytes, kLengthAt, bytes.size());
  Put(bytes, kChecksumAt, ChecksumOf(bytes.substr(sealed)));
  return bytes;
}

/// A file of version 2, read and written by docs/format.md alone.
struct Parts {
  struct Part {
    std::string type;
    std::string bytes;
    size_t offset = 0;
    std::optional<uint64_t> checksum = {};
  };

  explicit Parts(const std::string& file) : preamble(file.substr(0, kBodyAt)) {
    uint64_t directory = 0;
    std::memcpy(&directory, &file[file.size() - 8], 8);
    for (const Json& row : Json::parse(file.substr(directory, file.size() - 8 - directory)))
      sections[row[0]] = {row[1], file.substr(row[2], row[3]), row[2], row[4]};
  }

  std::string& Change(const std::string& name) {
    sections[name].checksum.reset();
    return sections[name].bytes;
  }

  std::string Sealed(const std::function<void(Json&)>& edit_directory = {}) const {
    std::string file = preamble;
    Json directory = Json::array();
    for (const auto& [name, part] : sections) {
      if (part.type == "checked pages") file.resize(RoundUp(file.size(), 4096));
      directory.push_back(
          {name, part.type, file.size(), part.bytes.size(), part.checksum ? *part.checksum : ChecksumOf(part.bytes)});
      file += part.bytes;
    }
    if (edit_directory) edit_directory(directory);
    const size_t offset = file.size();
    file += DumpJson(directory) + std::string(8, '\0');
    Put(file, file.size() - 8, offset);
    return Resealed(file, offset);
  }

  std::string preamble;
  std::map<std::string, Part> sections;
};

TEST(CacheFile, SaysWhatItHolds) {
  const Session session = SessionOf({.method = "adakv(snapkv(16))", .ratio = 0.5});
  const TemporaryFile file("described.kvs", Saved(session));
  const CacheFileInfo info = InspectCacheFile(file.path);
  EXPECT_EQ(info.version, 2);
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
  const auto edited = [&](const std::function<void(Parts&)>& edit) {
    Parts parts(good);
    edit(parts);
    return parts.Sealed();
  };
  const auto other_rope = [](Parts& parts) {
    std::string& header = parts.Change("header");
    header[header.find("\":\"", header.find("\"rope\"")) + 3] ^= 1;
  };
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "is cut off"},
      {good.substr(0, 20), "is cut off"},
      {good.substr(0, good.size() - 1), "is cut off"},
      {good + '\n', "bytes past its end"},
      {"GGUF" + good, "is not a kvsift cache file"},
      {with(kVersionAt, 3), "newer than this kvsift's 2"},
      {with(Parts(good).sections["layer.1.head.0.pages"].offset + 999, 12345), "checksum does not match"},
      {with(good.size() - 40, 12345), "checksum does not match"},
      {with(kBodyAt, 1), "between its sections"},
      {edited([](Parts& parts) { parts.Change("header")[0] = 0; }), "its header"},
      {edited([](Parts& parts) { parts.sections["logits"].type = "f16"; }), "logits"},
      {edited([](Parts& parts) { parts.sections.erase("layer.1.head.0.pages"); }), "layer.1.head.0.pages"},
      {Parts(good).Sealed([](Json& rows) { rows[1] = rows[0]; }), "a section's place"},
      {Parts(good).Sealed([](Json& rows) { rows.back()[3] = ~uint64_t{0}; }), "a section's place"},
      {Parts(good).Sealed([](Json& rows) { rows[1][0] = rows[0][0]; }), "a section's name"},
      {Parts(good).Sealed([](Json& rows) { rows[1] = "text"; }), "its directory"},
      {edited(other_rope), "other RoPE settings"}};
  for (const auto& fault : faults) EXPECT_THAT([&] { Loaded(fault.first); }, FailsWith(fault.second));
  EXPECT_THAT([&] { Loaded(good, Babbler()); }, FailsWith("another model"));
  const Model short_model("tests/parity/model.gguf", {.context = 100});
  EXPECT_THAT([&] { Loaded(good, short_model); }, FailsWith("Raise -c"));
  const TemporaryFile file("session.kvs", good);
  EXPECT_THAT([&] { Document::Load(TinyModel(), file.path); }, FailsWith("no tokeniser"));
}

TEST(CacheFile, ASectionThatItDoesNotKnowIsSkipped) {
  const Session session = SessionOf({.method = "tova"});
  Parts parts(Saved(session));
  parts.sections["from.the.future"] = {"c128", "Anything at all."};
  const TemporaryFile file("future.kvs", parts.Sealed());
  EXPECT_EQ(Saved(Session::Load(TinyModel(), file.path)), Saved(session));
}

TEST(CacheFile, PagesLieAsTheyDoInMemory) {
  Sequence sequence(MakePlan(TinyModel(), {.method = "adakv(snapkv(16))", .key_type = CacheType::kQ8}));
  Drive(Prefiller(sequence).Read(Tokens(300), 0));
  Parts parts(Saved(Session(std::make_unique<Sequence>(sequence))));
  for (const auto& [name, part] : parts.sections)
    EXPECT_EQ(part.offset % (part.type == "pages" ? 4096 : 64), 0) << name;
  for (const HeadId id : sequence.cache.heads().head_ids()) {
    const PagedHead head = sequence.cache.heads().Pages(id);
    const std::string& pages = parts.sections[Cat("layer.", id.layer, ".head.", id.head, ".pages")].bytes;
    const size_t bytes = Json::parse(parts.sections["header"].bytes)["pages"][id.layer]["bytes"];
    ASSERT_EQ(pages.size(), DivideUp(head.size, kPageEntries) * bytes);
    for (size_t page = 0; page < head.size / kPageEntries; ++page)
      EXPECT_EQ(std::memcmp(&pages[page * bytes], head.pages[page], bytes), 0);
  }
}

TEST(CacheFile, IsDescribedWithoutItsMethod) {
  const Session session = SessionOf({.method = "tova"});
  Parts parts(Saved(session));
  std::string& header = parts.Change("header");
  header.replace(header.find("tova"), 4, "unheard_of(7)");
  const CacheFileInfo info = InspectCacheFile(TemporaryFile("unknown.kvs", parts.Sealed()).path);
  EXPECT_EQ(info.compression.method, "unheard_of(7)");
  EXPECT_EQ(info.kept, session.kept());
}

TEST(CacheFile, AnIdentityCoversWhatSideFilesHold) {
  const std::string original = ContentOf("tests/data/tiny-v1.cal.json");
  const auto identity = [](const std::string& content) {
    const TemporaryFile file("side.json", content);
    return CacheIdentity(MakePlan(TinyModel(), {.method = "adakv(qfilter('" + file.path + "'))"}));
  };
  std::string other = original;
  other[other.find_last_of("12345678")] += 1;
  EXPECT_EQ(identity(original), identity(original));
  EXPECT_NE(identity(original), identity(other));
}

// The samples were written when their versions were new. Never write them again: add one for each new version.
TEST(CacheFile, EveryVersionOpens) {
  for (const size_t version : {1, 2}) {
    const std::string sample = Cat("tests/data/tiny-v", version, ".kvs");
    const TemporaryFile copy("again.kvs", Saved(Session::Load(TinyModel(), sample)));
    EXPECT_EQ(InspectCacheFile(sample).version, version);
    for (const std::string& path : {sample, copy.path}) {
      Session fresh = SessionOf({.method = "adakv(h2o)", .budget = 24, .value_type = CacheType::kQ8}, 60);
      Session stored = Session::Load(TinyModel(), path);
      EXPECT_EQ(stored.stats().tokens_seen, 67);
      for (Session* session : {&fresh, &stored}) session->Force(Tokens(30, 4));
      EXPECT_EQ(stored.kept(), fresh.kept());
      EXPECT_THAT(Logits(stored), testing::Pointwise(testing::FloatNear(2e-2), Logits(fresh)));
    }
  }
}

Model Seeing(const std::string& family) {
  return Model(FamilyPath(family), {.threads = 1, .projector = FamilyPath("qwen2vl-mmproj")});
}

void ExpectFamiliesOpen(int version) {
  const Model hybrid = Seeing("qwen35");
  const Model windowed(FamilyPath("gemma2"), {.threads = 1});
  Document pictured = Document::Load(hybrid, Cat("tests/data/hybrid-image-v", version, ".kvs"));
  EXPECT_THAT(pictured.kept_map().tiles, testing::ElementsAre(testing::Field(&KeptTile::tokens, 9)));
  std::string red = Bitmap(84, 84).substr(0, 54);
  for (size_t pixel = 0; pixel < size_t{84} * 84; ++pixel) red.append("\0\0\xFF", 3);
  const Sampling brief{.max_tokens = 8, .temperature = 0};
  EXPECT_EQ(pictured.Ask("What?", brief).tokens,
            Document(hybrid, "", pictured.compression(), {}, std::array{Image(red)}).Ask("What?", brief).tokens);
  Document stored = Document::Load(windowed, Cat("tests/data/windows-v", version, ".kvs"));
  std::string text;
  for (size_t i = 0; i < 50; ++i) text += "the sea, ";
  EXPECT_EQ(stored.Ask("What?", brief).tokens,
            Document(windowed, text, stored.compression()).Ask("What?", brief).tokens);
}

TEST(CacheFile, EveryVersionOpensWithImagesWindowsAndRecurrentStates) {
  for (const int version : {1, 2}) ExpectFamiliesOpen(version);
}

/// The offsets of what looks like a small count, which is where the structure is among all the keys and values.
std::vector<size_t> CountsIn(const std::string& bytes) {
  std::vector<size_t> offsets;
  for (size_t at = kBodyAt; at + 8 <= bytes.size(); ++at) {
    const bool is_in_padding = bytes.compare(at - 8, 16, std::string(16, '\0')) == 0;
    if (bytes.compare(at + 2, 6, std::string(6, '\0')) == 0 && !is_in_padding) offsets.push_back(at);
  }
  return offsets;
}

std::string DamagedVersion1(std::string bytes, std::span<const size_t> counts, std::mt19937& random) {
  const size_t header_end = bytes.find("\"note\"");
  const size_t anywhere = kBodyAt + random() % (bytes.size() - kBodyAt - 8);
  const size_t count = counts[random() % counts.size()];
  const size_t digit = bytes.find_first_of("0123456789", bytes.find("\"compression\"") + random() % 500);
  switch (random() % 8) {
    case 0:
      bytes[kBodyAt + random() % (header_end - kBodyAt)] = static_cast<char>(random());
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
  return Resealed(bytes, kBodyAt);
}

std::string DamagedVersion2(Parts parts, std::mt19937& random) {
  const std::string name =
      random() % 5 == 0 ? "header" : std::next(parts.sections.begin(), random() % parts.sections.size())->first;
  std::string& bytes = parts.Change(name);
  const size_t at = RoundDown(random() % std::min<size_t>(bytes.size(), random() % 2 == 0 ? 256 : bytes.size()), 4);
  const size_t digit = std::min(bytes.find_first_of("0123456789", random() % bytes.size()), bytes.size() - 1);
  const uint64_t number = random() % 2 == 0 ? ~uint64_t{0} : (uint64_t{1} << random() % 64) - random() % 2;
  switch (random() % 6) {
    case 0:
      bytes[digit] = static_cast<char>('0' + random() % 10);
      break;
    case 1:
      std::memcpy(&bytes[at], &number, std::min(sizeof number, bytes.size() - at));
      break;
    case 2:
      bytes.resize(random() % 2 == 0 ? at : bytes.size() + 8);
      break;
    case 3:
      parts.sections.erase(name);
      break;
    default:
      bytes[at] = static_cast<char>(bytes[at] + random() % 5 - 2);
  }
  return parts.Sealed();
}

void Fuzz(const std::string& good, const Model& model) {
  const std::vector<size_t> counts = CountsIn(good);
  std::mt19937 random(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0);
  size_t refused = 0;
  size_t used = 0;
  for (size_t run = 0; run < 300; ++run) {
    const TemporaryFile file("fuzzed.kvs", good[kVersionAt] == 1 ? DamagedVersion1(good, counts, random)
                                                                 : DamagedVersion2(Parts(good), random));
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
                    Compression{.method = "kvzip", .budget = 60}, Compression{.method = "exact", .budget = 40},
                    Compression{.method = "recall", .budget = 400},
                    Compression{.method = "keyrerotation(h2o)", .budget = 30},
                    Compression{.method = "merging(expectedattention)", .budget = 30},
                    Compression{.method = "finch", .min_tokens = 0},
                    Compression{.method = "simlayerkv(n_recent=20, probe=decode)", .min_tokens = 0},
                    Compression{.method = "think(0.5, 8)", .min_tokens = 0}),
    [](const auto& run) { return run.param.method.substr(0, run.param.method.find('(')); });

TEST_P(CacheFileFuzz, AResealedFileIsRefusedOrWorks) { Fuzz(Saved(SessionOf(GetParam(), 80)), TinyModel()); }

TEST(CacheFile, AResealedFileOfVersion1IsRefusedOrWorks) {
  Fuzz(ContentOf("tests/data/tiny-v1.kvs"), TinyModel());
  Fuzz(ContentOf("tests/data/hybrid-image-v1.kvs"), Seeing("qwen35"));
  Fuzz(ContentOf("tests/data/windows-v1.kvs"), Model(FamilyPath("gemma2"), {.threads = 1}));
}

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

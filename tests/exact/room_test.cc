// The memory and the disk that an exact cache takes, and what happens when either fails it.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "kvsift/cache_file.h"
#include "kvsift/document.h"
#include "store/cache_file.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"
#include "support/resident.h"

namespace kvsift {
namespace {

const Sampling kForty{.max_tokens = 40, .temperature = 0, .ignore_eos = true};

/// Paths by which this process can reach the files that it has open in `folder`, the largest first.
std::vector<std::string> OpenFilesIn(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (std::error_code gone; std::filesystem::read_symlink(link, gone).string().starts_with(folder + '/'))
      paths.push_back(link.path());
  }
  std::ranges::sort(paths, std::greater(), [](const std::string& path) { return std::filesystem::file_size(path); });
  return paths;
}

/// The last page of a segment's first head, which leaves memory first.
size_t StreamedOffset(const std::string& path) { return std::filesystem::file_size(path) / 6 - 4000; }

void FlipByte(const std::string& path, size_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
  file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1));
}

TEST(ExactRoom, IsTheDefaultAtAnySize) {
  const auto method = [](const Compression& asked) {
    return Document(Babbler(), "A text.", asked).compression().method;
  };
  EXPECT_EQ(method({}), "exact");
  EXPECT_EQ(method({.kv_memory = 1 << 20}), "exact");
  EXPECT_EQ(method({.ratio = 0.5}), "exact");
  EXPECT_EQ(method({.budget = 300}), "exact");
  EXPECT_EQ(method({.budget = 300, .endless = true}), "kvzip");
}

TEST(ExactRoom, NothingIsWrittenWhileEverythingFits) {
  Session session(TinyModel(), {.kv_memory = 1'000'000});
  Session whole(TinyModel(), {.method = "none"});
  for (Session* each : {&session, &whole}) each->Read(Tokens(800));
  EXPECT_EQ(Logits(session), Logits(whole));
  EXPECT_EQ(session.stats().disk_bytes, 0);
  for (Session* each : {&session, &whole}) each->Force(Tokens(500, 2));
  EXPECT_GT(session.stats().disk_bytes, 0);
  EXPECT_LT(RelativeDistance(session.logits(), whole.logits()), 3e-3);
}

TEST(ExactRoom, APassReadsOnlyWhatDoesNotFit) {
  Session whole(LongTinyModel(), {.method = "none"});
  whole.Read(Tokens(6000));
  const size_t bytes = whole.stats().bytes;
  for (const auto& [limit, most] : {std::pair(0.98, 0.25), {0.875, 0.36}, {0.5, 0.8}}) {
    Session session(LongTinyModel(), {.kv_memory = static_cast<size_t>(limit * static_cast<double>(bytes))});
    session.Read(Tokens(6000));
    session.Force(Tokens(1));
    const size_t before = session.stats().disk_read_bytes;
    session.Force(Tokens(1));
    EXPECT_GT(session.stats().disk_read_bytes, before) << limit;
    EXPECT_LT(session.stats().disk_read_bytes - before, most * static_cast<double>(bytes)) << limit;
  }
}

TEST(ExactRoom, TheLimitHoldsWhileReadingDraftingAndVerifying) {
  const Model model(kBabblerPath, {.threads = 1, .context = 16384});
  const auto run = [&](size_t tokens) {
    Session session(model, {.kv_memory = 700'000});
    session.Read(RandomTokens(model, tokens, 1));
    EXPECT_GT(session.Generate(kForty).drafts.drafted, 0);
    EXPECT_GT(session.stats().peak_bytes, 600'000);
    return session.stats().disk_bytes;
  };
  run(2000);
  ExpectResidentWithin(700'000 + kOutsideLimit,
                       [&] { EXPECT_GT(run(kIsSanitized ? 2000 : 12000), kIsSanitized ? 0 : 6'000'000); });
  EXPECT_THAT([&] { Session(model, {.kv_memory = 40'000}); }, FailsWith("exact needs more than"));
}

TEST(ExactRoom, ForksShareTheLimitAndEachPassOverTheDisk) {
  Session document(Babbler(), InF32({.kv_memory = 1'500'000}));
  Session whole(Babbler(), InF32({.method = "none"}));
  for (Session* each : {&document, &whole}) each->Read(RandomTokens(Babbler(), 2000, 1));
  const auto answer = [](const Session& from, size_t at_once) {
    std::vector<std::vector<Token>> tokens;
    size_t read = 0;
    for (uint32_t first = 0; first < 3; first += at_once) {
      std::vector<Session> forks;
      for (uint32_t seed = first; seed < first + at_once; ++seed) {
        forks.push_back(from.Fork());
        forks.back().Append(RandomTokens(Babbler(), 9, seed));
        read -= forks.back().stats().disk_read_bytes;
      }
      for (const Generation& one : Session::GenerateTogether(forks, kForty)) tokens.push_back(one.tokens);
      for (const Session& fork : forks) read += fork.stats().disk_read_bytes;
    }
    return std::pair(tokens, read);
  };
  const auto [together, read_together] = answer(document, 3);
  const auto [alone, read_alone] = answer(document, 1);
  EXPECT_EQ(together, answer(whole, 1).first);
  EXPECT_EQ(alone, together);
  EXPECT_LT(read_together, 0.7 * static_cast<double>(read_alone));
}

class Spilled : public testing::Test {
 protected:
  Spilled() {
    for (Session* each : {&session_, &whole_}) each->Read(Tokens(600));
    file_ = OpenFilesIn(folder_.path).at(0);
  }

  /// Expects the session to be as it was, and to go on once the cause is gone.
  void ExpectUnharmed(const std::vector<float>& logits) {
    EXPECT_EQ(session_.stats().tokens_seen, 600);
    EXPECT_EQ(Logits(session_), logits);
    for (Session* each : {&session_, &whole_}) each->Append(Tokens(50, 3));
    EXPECT_EQ(Logits(session_), Logits(whole_));
  }

  TemporaryFolder folder_{"spill"};
  Session session_{TinyModel(),
                   InF32({.kv_memory = 500'000, .spill_dir = folder_.path + "/new", .spill_size = 3'000'000})};
  Session whole_{TinyModel(), InF32({.method = "none"})};
  std::string file_;
};

TEST_F(Spilled, TheFileIsPrivateUnnamedAndDirect) {
  using std::filesystem::perms;
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path + "/new"));
  EXPECT_EQ(std::filesystem::status(folder_.path + "/new").permissions(), perms::owner_all);
  EXPECT_EQ(std::filesystem::status(file_).permissions(), perms::owner_read | perms::owner_write);
  EXPECT_NE(fcntl(std::stoi(std::filesystem::path(file_).filename()), F_GETFL) & O_DIRECT, 0);
  session_ = Session(TinyModel());
  EXPECT_THAT(OpenFilesIn(folder_.path), testing::IsEmpty());
}

TEST_F(Spilled, ATextPastTheSpillSizeChangesNothing) {
  const std::vector<float> logits = Logits(session_);
  EXPECT_THAT([&] { session_.Append(Tokens(2000)); }, FailsWith<DiskError>("--spill-size is 2.9 MiB"));
  ExpectUnharmed(logits);
}

TEST_F(Spilled, AWriteThatFailsMidwayChangesNothing) {
  const std::vector<float> logits = Logits(session_);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{100'000, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THAT([&] { session_.Append(Tokens(900)); }, FailsWith<DiskError>("File too large"));
  setrlimit(RLIMIT_FSIZE, &before);
  ExpectUnharmed(logits);
}

TEST_F(Spilled, ADamagedBlockChangesNothing) {
  const std::vector<float> logits = Logits(session_);
  FlipByte(file_, StreamedOffset(file_));
  EXPECT_THAT([&] { session_.Append(Tokens(5)); }, FailsWith<DiskError>("is damaged"));
  EXPECT_THAT([&] { session_.Force(Tokens(1)); }, FailsWith<DiskError>("is damaged"));
  FlipByte(file_, StreamedOffset(file_));
  ExpectUnharmed(logits);
}

TEST_F(Spilled, AShortReadChangesNothing) {
  const std::vector<float> logits = Logits(session_);
  session_.Fork();
  const std::string content = ContentOf(file_);
  std::filesystem::resize_file(file_, 20'000);
  EXPECT_THAT([&] { session_.Force(Tokens(1)); }, FailsWith<DiskError>("cut short"));
  std::ofstream(file_, std::ios::binary) << content;
  ExpectUnharmed(logits);
}

TEST_F(Spilled, ASavedCacheIsUsedWhereItLiesUnlessItFits) {
  const std::string path = folder_.path + "/saved.kvs";
  session_.Save(path);
  EXPECT_TRUE(InspectCacheFile(path).stats.exact);
  EXPECT_EQ(InspectCacheFile(path).kept, whole_.kept());
  std::array loaded = {Session::Load(TinyModel(), path), Session::Load(TinyModel(), path, {.kv_memory = 9'000'000})};
  EXPECT_EQ(loaded[0].stats().peak_bytes, 0);
  EXPECT_EQ(loaded[1].stats().disk_bytes, 0);
  whole_.Append(Tokens(100, 2));
  for (Session& session : loaded) {
    session.Append(Tokens(100, 2));
    EXPECT_EQ(Logits(session), Logits(whole_));
  }
  // Its own file is replaced while it reads it.
  loaded[0].Save(path);
  for (Session* each : {loaded.data(), &whole_}) each->Force(Tokens(1));
  EXPECT_EQ(Logits(loaded[0]), Logits(whole_));

  FlipByte(path, 500'000);
  EXPECT_THAT([&] { Session::Load(TinyModel(), path).Force(Tokens(1)); }, FailsWith("saved.kvs\" is damaged"));
  EXPECT_THAT([&] { InspectCacheFile(path); }, FailsWith("is damaged"));
}

TEST(ExactRoom, AStoredSampleOpensInPlaceAndInMemory) {
  const Model model(FamilyPath("gemma2"), {.threads = 1});
  const std::string path = "tests/data/exact-v2.kvs";
  Session fresh(model, {.method = "none", .key_type = CacheType::kQ8, .value_type = CacheType::kQ8});
  fresh.Read(CacheFile(path).Text(model).tokens);
  fresh.Force(RandomTokens(model, 2, 1));
  for (const size_t budget : {32, 1000}) {
    Session stored = Session::Load(model, path, {.budget = budget});
    EXPECT_EQ(stored.stats().disk_bytes > 0, budget == 32);
    stored.Force(RandomTokens(model, 2, 1));
    EXPECT_LT(RelativeDistance(stored.logits(), fresh.logits()), 0.02);
  }
}

TEST(ExactRoom, AFolderInMemoryGetsAWarning) {
  Session session(TinyModel(), {.kv_memory = 300'000, .spill_dir = "/dev/shm"});
  session.Read(Tokens(100));
  EXPECT_EQ(session.stats().warning, "");
  session.Read(Tokens(500));
  EXPECT_THAT(session.stats().warning, testing::HasSubstr("\"/dev/shm\" is itself in memory"));
  EXPECT_THAT([] { Session(TinyModel(), {.spill_dir = "/proc/none"}); }, FailsWith("cannot be made"));
}

TEST(ExactRoom, OnlyAnEndlessSessionGoesOnPastTheContextByEvicting) {
  const Model model(kBabblerPath, {.threads = 1, .context = 1000});
  Session session(model, {.budget = 500, .endless = true});
  session.Read(RandomTokens(model, 980, 1), 5);
  const Generation generation = session.Generate(kForty);
  EXPECT_EQ(generation.stop, StopReason::kTokenLimit);
  EXPECT_FALSE(generation.exact);
  EXPECT_THAT(generation.warning, testing::HasSubstr("not exact"));
  EXPECT_EQ(session.stats().disk_bytes, 0);
  for (const auto& head : Heads(session)) EXPECT_THAT(head, testing::IsSupersetOf({0, 1, 2, 3, 4}));
  Session sized(model, {.budget = 500});
  sized.Read(RandomTokens(model, 980, 1));
  const Generation bounded = sized.Generate(kForty);
  EXPECT_EQ(bounded.stop, StopReason::kContextFull);
  EXPECT_TRUE(bounded.exact);
  Session named(model, {.method = "exact", .kv_memory = 400'000, .endless = true});
  EXPECT_THAT([&] { named.Read(RandomTokens(model, 1200, 1)); }, FailsWith<ContextOverflow>("longer than the context"));
}

}  // namespace
}  // namespace kvsift

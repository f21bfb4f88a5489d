// What happens when the disk fails an exact cache. Its files have no name, so they are reached through /proc.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>

#include "kvsift/cache_file.h"
#include "platform/portable.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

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
  EXPECT_EQ((fcntl(std::stoi(std::filesystem::path(file_).filename()), F_GETFL) & O_DIRECT) == 0, IsPortable());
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

TEST(ExactRoom, AFolderInMemoryGetsAWarning) {
  Session session(TinyModel(), {.kv_memory = 300'000, .spill_dir = "/dev/shm"});
  session.Read(Tokens(100));
  EXPECT_EQ(session.stats().warning, "");
  session.Read(Tokens(500));
  EXPECT_THAT(session.stats().warning, testing::HasSubstr("\"/dev/shm\" is itself in memory"));
  EXPECT_THAT([] { Session(TinyModel(), {.spill_dir = "/proc/none"}); }, FailsWith("cannot be made"));
}

}  // namespace
}  // namespace kvsift

#include "platform/disk_file.h"

#include <gmock/gmock.h>

#include <random>

#include "base/byte_stream.h"
#include "platform/portable.h"
#include "platform/read_queue.h"
#include "support/errors.h"

namespace kvsift {
namespace {

constexpr size_t kBlock = 3 * kSectorBytes;
constexpr size_t kBlocks = 40;

/// In build, since the temporary folder may be memory.
class EachPath : public testing::TestWithParam<bool> {
 protected:
  EachPath() {
    UsePortable(GetParam());
    file = std::make_unique<DiskFile>("build");
    std::ranges::generate(content, [random = std::mt19937(1)]() mutable { return static_cast<std::byte>(random()); });
    DiskWriter writer(*file);
    writer.Add(content);
    writer.Finish();
  }
  ~EachPath() override { UsePortable(was_portable); }

  bool was_portable = IsPortable();
  std::vector<std::byte> content = std::vector<std::byte>(kBlocks * kBlock);
  std::unique_ptr<DiskFile> file;
  Sectors buffer = AllocateSectors(content.size() + kSectorBytes);
};
INSTANTIATE_TEST_SUITE_P(Portable, EachPath, testing::Bool());

TEST_P(EachPath, QueuedReadsEndOnceEachWithTheirBytes) {
  ReadQueue queue;
  for (size_t tag = 0; tag < kBlocks; ++tag)
    ASSERT_TRUE(queue.Submit(tag, {file.get(), tag * kBlock, {&buffer[tag * kBlock], kBlock}, kBlock}));
  std::vector<size_t> ends(kBlocks);
  while (queue.pending() > 0) queue.Collect(std::chrono::milliseconds(1), [&](size_t tag) { ++ends[tag]; });
  EXPECT_THAT(ends, testing::Each(1));
  EXPECT_TRUE(std::ranges::equal(content, std::span(buffer.get(), content.size())));
}

TEST_P(EachPath, AQueuedReadPastTheEndNamesItsCause) {
  ReadQueue queue;
  queue.Submit(0, {file.get(), content.size() - kSectorBytes, {buffer.get(), kBlock}, kBlock});
  const auto finish = [&] {
    while (queue.pending() > 0) queue.Collect(std::chrono::milliseconds(1), [](size_t /*tag*/) {});
  };
  EXPECT_THAT(finish, FailsWith<DiskError>("cut short"));
}

// A file system with larger sectors refuses ours in the same way.
TEST_P(EachPath, ATransferThatIsRefusedAsUnalignedGoesThroughThePageCache) {
  const std::span<std::byte> unaligned(&buffer[1], 100);
  file->Read(7, unaligned, unaligned.size());
  EXPECT_TRUE(std::ranges::equal(unaligned, std::span(content).subspan(7, 100)));
  const DiskFile other("build");
  other.Write(0, unaligned);
  EXPECT_EQ(FileSize(other.Buffered().get()), 100);
}

}  // namespace
}  // namespace kvsift

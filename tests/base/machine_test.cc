#include "base/machine.h"

#include "support/files.h"

namespace kvsift {
namespace {

TEST(Machine, AContainersLimitBoundsWhatIsAvailable) {
  EXPECT_EQ(AvailableBytes(TemporaryFile("memory.max", "4096\n").path), 0);
  const std::string more = std::to_string(AnonymousBytes() + (size_t{64} << 20));
  EXPECT_NEAR(AvailableBytes(TemporaryFile("memory.max", more).path).value_or(0), 64 << 20, 8 << 20);
  EXPECT_GT(AvailableBytes(TemporaryFile("memory.max", "max\n").path), 128 << 20);
}

}  // namespace
}  // namespace kvsift

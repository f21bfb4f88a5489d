#include "platform/machine.h"

#include <map>

#include "support/files.h"

namespace kvsift {
namespace {

/// Makes a machine with 8,192,000 bytes of RAM available and 1,024,000 of swap.
void WriteMachine(const TemporaryFolder& root, const std::string& groups, std::map<std::string, std::string> files) {
  files["../../../proc/meminfo"] = "MemTotal: 9000 kB\nMemAvailable:   8000 kB\nSwapFree: 1000 kB\n";
  files["../../../proc/self/cgroup"] = groups;
  for (const auto& [name, content] : files) {
    const auto path = std::filesystem::path(root.path + "/sys/fs/cgroup/" + name).lexically_normal();
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << content;
  }
}

std::optional<size_t> QuotaUnder(const std::string& groups, const std::map<std::string, std::string>& files) {
  const TemporaryFolder root("machine");
  WriteMachine(root, groups, files);
  return CpuQuota(root.path);
}

std::optional<size_t> RamUnder(const std::string& groups, const std::map<std::string, std::string>& files) {
  const TemporaryFolder root("machine");
  WriteMachine(root, groups, files);
  EXPECT_EQ(AvailableBytes(root.path), AvailableRam(root.path) == 8'192'000 ? 9'216'000 : AvailableRam(root.path));
  return AvailableRam(root.path);
}

TEST(Machine, WithNoLimitAllThatIsFreeIsAvailable) {
  EXPECT_EQ(RamUnder("", {}), 8'192'000);
  EXPECT_EQ(RamUnder("0::/\n", {{"memory.max", "max\n"}}), 8'192'000);
}

TEST(Machine, TheTightestOfNestedGroupsBoundsWhatIsAvailable) {
  EXPECT_EQ(RamUnder("0::/\n", {{"memory.max", "5000\n"}, {"memory.stat", "anon 6000\n"}}), 0);
  EXPECT_EQ(RamUnder("0::/pods/one\n", {{"pods/one/memory.max", "4000000\n"},
                                        {"pods/one/memory.stat", "anon 100000\n"},
                                        {"pods/memory.max", "5000000\n"},
                                        {"pods/memory.stat", "anon_thp 7\nanon 3000000\nfile 900000\nshmem 500000\n"}}),
            1'500'000);
}

TEST(Machine, SoDoesTheLimitPastWhichAGroupIsSlowed) {
  EXPECT_EQ(
      RamUnder("0::/\n", {{"memory.max", "max\n"}, {"memory.high", "3000000\n"}, {"memory.stat", "anon 1000000\n"}}),
      2'000'000);
  EXPECT_EQ(RamUnder("0::/\n", {{"memory.max", "2000000\n"}, {"memory.high", "max\n"}, {"memory.stat", "anon 0\n"}}),
            2'000'000);
}

TEST(Machine, SoDoesAGroupOfVersion1) {
  const std::map<std::string, std::string> files = {{"memory/memory.limit_in_bytes", "3000000\n"},
                                                    {"memory/memory.stat", "rss 5\ntotal_rss 1000000\n"}};
  // In a container, its own group is mounted as the root.
  EXPECT_EQ(RamUnder("5:cpu:/other\n4:memory:/docker/abc\n0::/\n", files), 2'000'000);
  EXPECT_EQ(RamUnder("5:cpu:/\n", files), 8'192'000);
}

TEST(Machine, TheTightestCpuQuotaCountsInWholeCpus) {
  EXPECT_EQ(QuotaUnder("0::/\n", {}), std::nullopt);
  EXPECT_EQ(QuotaUnder("0::/\n", {{"cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(QuotaUnder("0::/\n", {{"cpu.max", "20000 100000\n"}}), 1);
  EXPECT_EQ(QuotaUnder("0::/pods/one\n", {{"pods/one/cpu.max", "800000 100000\n"}, {"pods/cpu.max", "125000 50000\n"}}),
            3);
  const auto version_1 = [](const std::string& groups, const std::string& quota) {
    return QuotaUnder(groups, {{"cpu/cpu.cfs_quota_us", quota}, {"cpu/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(version_1("3:cpu,cpuacct:/docker/abc\n", "400000\n"), 4);
  EXPECT_EQ(version_1("3:cpu,cpuacct:/docker/abc\n", "-1\n"), std::nullopt);
  EXPECT_EQ(version_1("3:cpuset:/docker/abc\n", "400000\n"), std::nullopt);
}

}  // namespace
}  // namespace kvsift

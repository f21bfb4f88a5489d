#include "platform/machine.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>
#include <vector>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "platform/native.h"
#include "platform/portable.h"

namespace kvsift {
namespace {

/// The number on the first line that starts with `label`.
std::optional<size_t> NumberAfter(const std::string& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    size_t number = 0;
    if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number) return number;
  }
  return std::nullopt;
}

/// Reads a line such as "VmRSS: 1234 kB".
std::optional<size_t> ProcBytes(const std::string& path, std::string_view label) {
  const std::optional<size_t> kibibytes = NumberAfter(path, label);
  return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
}

struct ControlGroup {
  std::string folder;
  bool is_version_1;
};

/// This process's groups that have the controller, and those above them.
std::vector<ControlGroup> GroupsWith(std::string_view controller, const std::string& root) {
  std::vector<ControlGroup> groups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    // A line is ID:CONTROLLERS:PATH, and version 2 names no controller.
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    const bool is_version_1 = Cat(',', controllers, ',').find(Cat(',', controller, ',')) != std::string::npos;
    if (!is_version_1 && !controllers.empty()) continue;
    const std::string mount = Cat(root, "/sys/fs/cgroup/", is_version_1 ? controller : "");
    for (std::filesystem::path group = line.substr(second + 1);; group = group.parent_path()) {
      groups.push_back({mount + group.string(), is_version_1});
      if (!group.has_relative_path()) break;
    }
  }
  return groups;
}

/// The least that any control group has left. Cached files count as free.
size_t RoomInGroups(const std::string& root) {
  size_t room = SIZE_MAX;
  for (const auto& [folder, is_version_1] : GroupsWith("memory", root)) {
    const std::string files = folder + "/memory.";
    // With no limit, version 2 says "max". Past "high", it slows the group to a crawl.
    const size_t limit = std::min(NumberAfter(files + (is_version_1 ? "limit_in_bytes" : "max"), "").value_or(SIZE_MAX),
                                  NumberAfter(files + "high", "").value_or(SIZE_MAX));
    if (limit != SIZE_MAX) {
      const size_t used =
          NumberAfter(files + "stat", is_version_1 ? "total_rss " : "anon ").value_or(AnonymousBytes()) +
          NumberAfter(files + "stat", is_version_1 ? "total_shmem " : "shmem ").value_or(0);
      room = std::min(room, SaturatingSub(limit, used));
    }
  }
  return room;
}

/// Hyperthreads count once, as in llama.cpp.
size_t PhysicalCores() {
  std::set<std::string> cores;
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream file(Cat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings"));
    if (std::string siblings; file >> siblings) cores.insert(siblings);
  }
  return cores.empty() ? std::max(1U, std::thread::hardware_concurrency()) : cores.size();
}

}  // namespace

size_t ResidentBytes() { return ProcBytes("/proc/self/status", "VmRSS:").value_or(0); }

size_t AnonymousBytes() { return ProcBytes("/proc/self/status", "RssAnon:").value_or(0); }

size_t PeakResidentBytes() { return ProcBytes("/proc/self/status", "VmHWM:").value_or(0); }

void ResetPeakResidentBytes() { std::ofstream("/proc/self/clear_refs") << 5; }

std::optional<size_t> AvailableRam(const std::string& root) {
  const std::optional<size_t> ram = ProcBytes(root + "/proc/meminfo", "MemAvailable:");
  return ram ? std::optional(std::min(*ram, RoomInGroups(root))) : std::nullopt;
}

std::optional<size_t> AvailableBytes(const std::string& root) {
  const std::optional<size_t> ram = ProcBytes(root + "/proc/meminfo", "MemAvailable:");
  if (!ram) return std::nullopt;
  return std::min(*ram + ProcBytes(root + "/proc/meminfo", "SwapFree:").value_or(0), RoomInGroups(root));
}

void TrimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void UseOneHeap() {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 1);
#endif
}

bool native::DiscardPages(void* address, size_t bytes) {
  return !IsPortable() && madvise(address, bytes, MADV_DONTNEED) == 0;
}

std::optional<size_t> CpuQuota(const std::string& root) {
  std::optional<size_t> least;
  for (const auto& [folder, is_version_1] : GroupsWith("cpu", root)) {
    // Microseconds in each period. With no quota, version 1 says -1 and version 2 "max".
    int64_t quota = 0;
    int64_t period = 0;
    if (is_version_1) {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    } else {
      std::ifstream(folder + "/cpu.max") >> quota >> period;
    }
    if (quota > 0 && period > 0) least = std::min(least.value_or(SIZE_MAX), DivideUp(quota, period));
  }
  return least;
}

size_t UsableCores() { return std::min(PhysicalCores(), CpuQuota().value_or(SIZE_MAX)); }

}  // namespace kvsift

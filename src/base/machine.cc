#include "base/machine.h"

#include <malloc.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <thread>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "kvsift/bytes.h"

namespace kvsift {
namespace {

/// Reads a line such as "VmRSS: 1234 kB".
std::optional<size_t> ProcBytes(const char* path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) return std::stoull(line.substr(label.size())) * 1024;
  }
  return std::nullopt;
}

}  // namespace

size_t ResidentBytes() { return ProcBytes("/proc/self/status", "VmRSS:").value_or(0); }

size_t AnonymousBytes() { return ProcBytes("/proc/self/status", "RssAnon:").value_or(0); }

size_t PeakResidentBytes() { return ProcBytes("/proc/self/status", "VmHWM:").value_or(0); }

void ResetPeakResidentBytes() { std::ofstream("/proc/self/clear_refs") << 5; }

std::optional<size_t> AvailableBytes(const std::string& container_limit) {
  const std::optional<size_t> ram = ProcBytes("/proc/meminfo", "MemAvailable:");
  if (!ram) return std::nullopt;
  const size_t free = *ram + ProcBytes("/proc/meminfo", "SwapFree:").value_or(0);
  // With no limit, the file says "max".
  size_t limit = 0;
  return std::ifstream(container_limit) >> limit ? std::min(free, Excess(limit, AnonymousBytes())) : free;
}

void TrimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::optional<std::string> Environment(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

size_t PhysicalCores() {
  std::set<std::string> cores;
#ifdef __linux__
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream file(Cat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings"));
    if (std::string siblings; file >> siblings) cores.insert(siblings);
  }
#endif
  return cores.empty() ? std::max(1U, std::thread::hardware_concurrency()) : cores.size();
}

}  // namespace kvsift

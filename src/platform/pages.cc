#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "platform/native.h"
#include "platform/portable.h"

namespace kvsift {
namespace {

std::byte* MapAt(std::byte* address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
  void* mapping = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
#ifdef MADV_NOHUGEPAGE
  madvise(mapping, bytes, MADV_NOHUGEPAGE);
#endif
  return static_cast<std::byte*>(mapping);
}

}  // namespace

size_t SystemPageBytes() {
  constexpr size_t kApplePageBytes = 16384;
  static const size_t bytes = std::max<size_t>(sysconf(_SC_PAGESIZE), IsPortable() ? kApplePageBytes : 0);
  return bytes;
}

std::byte* MapPages(size_t bytes) { return MapAt(nullptr, bytes); }

void UnmapPages(std::byte* address, size_t bytes) { munmap(address, bytes); }

void DiscardPages(std::byte* address, size_t bytes) {
  if (!native::DiscardPages(address, bytes)) MapAt(address, bytes);
}

}  // namespace kvsift

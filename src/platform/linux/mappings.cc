#include "platform/mappings.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>

namespace kvsift {

Mappings MappingsOf(const std::vector<std::string>& paths) {
  std::set<ino_t> inodes;
  for (const std::string& path : paths) {
    if (struct stat status{}; stat(path.c_str(), &status) == 0) inodes.insert(status.st_ino);
  }
  Mappings mappings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::string access;
    std::string ignored;
    ino_t inode = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> access >> ignored >> ignored >> std::dec >> inode;
    if (access == "r--s" && inodes.contains(inode)) mappings.emplace(begin, end);
  }
  return mappings;
}

void DropResidentPages(const Mappings& mappings) {
  // It fails for locked pages, which are meant to stay.
  for (const auto& [begin, end] : mappings)
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace kvsift

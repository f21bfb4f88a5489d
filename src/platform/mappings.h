#pragma once
#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace kvsift {

/// Ranges of addresses, each from its first byte to its end.
using Mappings = std::set<std::pair<uintptr_t, uintptr_t>>;

/// Where this process has mapped these files read-only, as far as the system says.
Mappings MappingsOf(const std::vector<std::string>& paths);

/// Their pages stop being resident, and come back from the files when they are read. They must still be mapped.
void DropResidentPages(const Mappings& mappings);

}  // namespace kvsift

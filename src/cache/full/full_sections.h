// The sections of a .kvs file that hold a full cache, so that it can be streamed where it lies.
#pragma once
#include <string>

#include "cache/token_cache.h"

namespace kvsift {

bool HasFullSections(const SectionReader& in);
void SaveFullSections(SectionWriter& out, const TokenCache& cache);
/// For a cache that has its tokens. Reads only the pages' checksums. `name` stands in later errors. Throws DamagedData.
std::vector<Extent> OpenFullSections(const SectionReader& in, const std::string& name, const TokenCache& cache);

}  // namespace kvsift

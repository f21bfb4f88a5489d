// The sections of a .kvs file that hold every entry of every head, so that they can be streamed where they lie.
#pragma once
#include "cache/token_cache.h"

namespace kvsift {

bool HasSpillSections(const SectionReader& in);

/// For a cache that has forgotten nothing, whether or not it has spilled.
void SaveSpillSections(SectionWriter& out, const TokenCache& cache);

/// Reads only the pages' checksums. `name` stands in later errors. Throws DamagedData.
Spill OpenSpillSections(const SectionReader& in, const std::string& name, const TokenCache& cache,
                        const SpillSettings& settings);

}  // namespace kvsift

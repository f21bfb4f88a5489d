#pragma once
#include "cache/shape.h"
#include "store/container.h"

namespace kvsift {

/// A file of version 1 has the same parts as a later one, but one after another and without names. This finds and
/// names them. With no `shape` it stops after the tokens that each head holds. Throws DamagedData.
SectionReader SectionsOfVersion1(const Container& file, std::span<const size_t> kv_heads, const CacheShape* shape);

}  // namespace kvsift

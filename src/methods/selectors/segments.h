#pragma once
#include <cstddef>
#include <memory>

#include "methods/method.h"

namespace kvsift {

/// Takes the top scores within each run of `length` slots, so that every part of the text keeps its share.
/// `rounds_each`: as kvpress does, apply the ratio to each segment alone, which can miss the total.
std::shared_ptr<const Selector> MakeSegmentSelector(size_t length, bool rounds_each);

}  // namespace kvsift

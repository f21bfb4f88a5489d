#pragma once
#include <cstddef>
#include <vector>

#include "kvsift/error.h"
#include "methods/model_facts.h"

namespace kvsift {

/// For each channel of a query or a key, its index in published side files.
inline std::vector<size_t> OriginalChannels(const ModelFacts& model, size_t size) {
  if (model.channel_order == ChannelOrder::kUnknown) {
    throw InputError(
        "kvsift does not know how this architecture's GGUF files order the channels of keys, so it cannot use a side "
        "file in a published layout.");
  }
  std::vector<size_t> originals(size);
  for (size_t c = 0; c < size; ++c)
    originals[c] = model.channel_order == ChannelOrder::kSame ? c : c / 2 + c % 2 * (size / 2);
  return originals;
}

}  // namespace kvsift

#pragma once
#include <cstddef>

#include "base/byte_stream.h"

namespace kvsift {

/// What a hybrid model's recurrent layers remember of a sequence. It starts as zeros, and only a pass changes it.
class RecurrentState {
 public:
  virtual ~RecurrentState() = default;

  virtual size_t device_bytes() const = 0;
  virtual void Save(const ByteWriter& out) const = 0;
  virtual void Load(ByteReader& in) = 0;
};

}  // namespace kvsift

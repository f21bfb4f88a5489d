#pragma once
#include <cstddef>

#include "base/sections.h"

namespace kvsift {

/// What a hybrid model's recurrent layers remember of a sequence. It starts as zeros, and only a pass changes it.
class RecurrentState {
 public:
  virtual ~RecurrentState() = default;

  virtual size_t host_bytes() const = 0;
  virtual void Save(SectionWriter& out) const = 0;
  virtual void Load(const SectionReader& in) = 0;
};

}  // namespace kvsift

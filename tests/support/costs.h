#pragma once
#include "runtime/engine.h"

namespace kvsift {

/// So that the clock has no say in what a model drafts. Its passes cost what their sizes suggest.
inline void FixCosts(const Model& model, double disk_bytes_per_second = 2e9) {
  PassCosts costs(model.info(), model.engine().facts().layers);
  costs.SetDiskSpeed(disk_bytes_per_second);
  costs.Fix();
  model.engine().SetCosts(costs);
}

}  // namespace kvsift

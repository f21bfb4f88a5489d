#pragma once
#include "skim/probe.h"

namespace kvsift {

/// What `skim` must know of a model.
struct SkimCalibration {
  std::vector<RetrievalHead> heads;
  double seconds_per_token = 0;  // Of a short prompt.
};

/// Finds the few heads with which a question looks at what answers it, even in other words. All heads together would
/// mostly look at a text's start and its end. It reads a short text of its own into `empty`.
Passes Calibrate(Sequence empty, SkimCalibration& found);

}  // namespace kvsift

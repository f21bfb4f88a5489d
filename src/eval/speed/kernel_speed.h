#pragma once
#include "kvsift/bench.h"

namespace kvsift {

/// Fills in the report's kernel rows, and the machine's limits.
void TimeKernels(const Model& model, const std::stop_token& stop, BenchReport& report);

}  // namespace kvsift

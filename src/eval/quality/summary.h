#pragma once
#include <span>

#include "eval/quality/journal.h"
#include "eval/tasks/sample.h"

namespace kvsift {

/// Sums up the samples that every set-up has finished, so that all rows compare like with like. The first set-up is
/// the full cache. The report's `setup` is left empty.
EvalReport Summarize(const Journal& journal, std::span<const SampleSource> sources, std::span<const EvalSetup> setups,
                     double least_full_score);

}  // namespace kvsift

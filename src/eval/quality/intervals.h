// Intervals of 95% for a mean, where values come in groups that may be alike: the questions on one context.
#pragma once
#include <optional>
#include <vector>

#include "kvsift/eval.h"

namespace kvsift {

using Groups = std::vector<std::vector<double>>;

double MeanOf(const Groups& groups);

/// For values from 0 to 1: Wilson's, with the count lowered by as much as the groups raise the variance.
Interval ShareInterval(const Groups& groups);

/// For any values: Student's, over the groups. One group gives none.
std::optional<Interval> MeanInterval(const Groups& groups);

}  // namespace kvsift

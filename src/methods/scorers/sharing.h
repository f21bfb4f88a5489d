#pragma once
#include <span>

#include "methods/method.h"

namespace kvsift {

/// Gives each token its mean score over those of the heads that hold it.
void ShareScores(std::span<Ranking> heads);

}  // namespace kvsift

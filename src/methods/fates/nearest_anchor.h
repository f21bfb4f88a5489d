#pragma once
#include "methods/method.h"

namespace kvsift {

/// A Fate: each entry that goes joins the nearest that stays, by slots, and the earlier of two.
/// Protected entries absorb nothing. Needs Method::needs_mass, for the count of tokens in each entry.
void JoinNearestAnchor(const Ranking& ranking, const Cut& cut, HeadEdit& edit);

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>

#include "methods/arguments.h"

namespace kvsift {

/// How kvpress rounds the entries that rival heads keep between them.
enum class KvpressTotal : uint8_t { kPerHead, kFloorRemoved, kFloorKept };

struct CompetitionRules {
  bool spans_model = false;
  double safeguard = 0;  // Each head is sure of this share of the mean count,
  size_t least = 0;      // and of this many entries.
  KvpressTotal total = KvpressTotal::kPerHead;
};

/// Heads compete for their entries by raw score.
std::shared_ptr<const Budget> MakeCompetition(const CompetitionRules& rules);

/// Each reads its parameter.
CompetitionRules AdaKvRules(Arguments& arguments);
std::shared_ptr<const Budget> KvZipBudget(Arguments& arguments);

}  // namespace kvsift

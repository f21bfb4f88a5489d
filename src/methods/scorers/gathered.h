#pragma once
#include <string>
#include <utility>

#include "methods/algebra.h"

namespace kvsift {

/// Gives each entry the score that a Recorder or a Replay gathered for it.
class GatheredScores final : public Scorer {
 public:
  explicit GatheredScores(std::string key) : key_(std::move(key)) {}

  void Score(const HeadView& head, std::span<float> scores) const override { KeepUnknown(head.Gathered(key_), scores); }

 private:
  std::string key_;
};

}  // namespace kvsift

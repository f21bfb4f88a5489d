#pragma once
#include <string>
#include <utility>

#include "methods/algebra.h"

namespace kvsift {

/// Gives each entry the score that a Recorder or a Replay logged for it.
class Logged final : public Scorer {
 public:
  explicit Logged(std::string key) : key_(std::move(key)) {}

  void Score(const HeadView& head, std::span<float> scores) const override { KeepUnknown(head.Logged(key_), scores); }

 private:
  std::string key_;
};

}  // namespace kvsift

// Compactor's two halves, which are also methods of their own.
#pragma once
#include <cstddef>
#include <vector>

#include "methods/arguments.h"

namespace kvsift {

/// Tokens at the two ends of a text that are left out of a score, and get NaN.
struct Margins {
  size_t start = 0;
  size_t end = 0;
};

/// How far each key lies from the others before RoPE, standardised over the layer.
class KeyLeverage {
 public:
  KeyLeverage(Arguments& arguments, Margins margins);

  HeadFloats Scores(std::span<const Ranking> heads) const;

 private:
  std::vector<float> OfHead(const HeadView& head) const;

  size_t columns_;
  size_t seed_;
  std::vector<Rope> ropes_;
  Margins margins_;
};

/// The attention that each entry draws when all the tokens of its chunk see one another.
class TwoWayAttention final : public Recorder {
 public:
  TwoWayAttention(Arguments& arguments, Margins margins);

  size_t Reach(TokenRange pending, bool before_cut) const override;
  HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const override;
  /// What was recorded, times the values' lengths, pooled, and standardised over the layer.
  HeadFloats Scores(std::span<const Ranking> heads) const;

 private:
  std::vector<float> OfChunk(const HeadView& head, SlotRange slots) const;

  size_t chunk_;
  bool leaks_padding_;
  Margins margins_;
};

}  // namespace kvsift

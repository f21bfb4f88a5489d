#pragma once
#include <string>

#include "cache/shape.h"
#include "kernels/matrix.h"

namespace kvsift {

/// How a model's query and key channels lie against those of its Hugging Face original, which side files follow.
enum class ChannelOrder : uint8_t {
  kSame,
  kInterleaved,  // The original's channels c and c + size / 2 are 2c and 2c + 1.
  kUnknown,
};

/// What methods may know of a model.
struct ModelFacts {
  std::vector<LayerShape> layers;
  std::vector<Rope> ropes;  // One per layer; or none, if the keys cannot be moved to other positions.
  std::function<std::string()> fingerprint;
  std::function<bool(const std::string& saved)> has_fingerprint = {};
  bool has_unknown_rope = false;
  ChannelOrder channel_order = ChannelOrder::kUnknown;
  /// Reads a layer's output projection, as [output][query head and channel]. Empty if the model has no plain one.
  std::function<Matrix(size_t layer)> output_weights = {};
  BoundedShape bounded = {};
  size_t image_block = 0;  // The most tokens of an image that must go through the model in one pass.
  /// Hears of each side file or folder that a method is about to read, and may refuse it by throwing.
  std::function<void(const std::string& path)> on_side_file = {};

  size_t FullBytes(size_t tokens) const { return kvsift::FullBytes(layers, tokens, bounded); }
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <optional>
#include <string>

#include "kvsift/compression.h"
#include "kvsift/image.h"
#include "kvsift/session.h"

namespace kvsift {

struct CheckOptions {
  size_t prefill = 2000;  ///< Shortened to fit the context.
  size_t steps = 64;
  std::string text;  ///< Repeated as needed. Empty takes seeded random tokens.
  CacheType key_type = CacheType::kF32;
  CacheType value_type = CacheType::kF32;
  std::vector<Image> images = {};  ///< They go in the middle of the prefill, and add to it.
};

/// Errors are the largest relative L2 distance of a row of logits from stock's with an f32 cache and no flash
/// attention.
struct CheckResult {
  size_t prefill;
  size_t steps;
  double error;        ///< kvsift's, with the method `none`: the largest of any step, and of the three below.
  double stock_error;  ///< Stock's own, with its default f16 cache and flash attention.
  double
      tolerance;  ///< 1e-3 where nothing is rounded; with quantised weights, an f16 cache or a GPU, 3x `stock_error`.
  double fork_error = 0;                      ///< Of forks that go on alone, and of the sequence that they came from.
  double batch_error = 0;                     ///< Of those forks in one pass.
  std::optional<double> rotation_error = {};  ///< After keys have moved to other positions. Unset if they cannot.
  /// Whether the logits are the very same however the tokens are batched, and wherever the cache is.
  bool same_bits = false;

  bool passed() const { return error <= tolerance; }
};

/// Compares kvsift's logits with stock llama.cpp's after a prefill and after each of some decode steps; and on
/// a shorter text, in forks, in a batch, and after re-rotation.
CheckResult CheckAgainstStock(const Model& model, const CheckOptions& options = {}, const Observer& observer = {});

}  // namespace kvsift

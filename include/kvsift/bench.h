#pragma once
#include <cstddef>
#include <string>
#include <vector>

#include "kvsift/session.h"

namespace kvsift {

struct BenchOptions {
  size_t depth = 4096;  ///< Tokens read before decoding.
  size_t steps = 32;
  size_t repetitions = 5;
  /// Reads only the last micro-batch, on a cache of made-up entries. Prefill speeds are then those at the depth.
  bool fill = false;
  Compression compression;  ///< Measured beside `none`, if it names a method or a size.

  /// Throws InputError unless the run fits the model's context.
  void Validate(const Model& model) const;
};

struct BenchRow {
  std::string name;
  bool is_stock = false;
  double prefill_per_second = 0;
  double decode_per_second = 0;  ///< The median of the repetitions.
  double prefill_speedup = 0;    ///< Over the faster stock row, as is the next.
  double decode_speedup = 0;
  size_t cache_bytes = 0;
};

/// Times stock llama.cpp, with flash attention off and on, and kvsift, on the same weights, threads and random tokens.
/// The contenders take turns at decoding, so that a disturbance hits them alike.
std::vector<BenchRow> BenchAgainstStock(const Model& model, const BenchOptions& options, const Observer& observer = {});

}  // namespace kvsift

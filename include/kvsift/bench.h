#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kvsift/session.h"

namespace kvsift {

struct BenchOptions {
  std::vector<size_t> depths = {64, 4096};  ///< Tokens in the cache before decoding.
  size_t steps = 32;
  size_t repetitions = 5;
  /// Reads only the last `prompt` tokens, on a cache of made-up entries. Prefill speeds are then those at the depth.
  bool fill = false;
  std::optional<size_t> prompt;  ///< The default is a micro-batch.
  Compression compression;
  /// What that is measured beside: stock llama.cpp with these caches, and "none" for kvsift with nothing removed.
  /// By default all of "f16-noflash", "f16", "q8_0", "q4_0" and "none" that the model allows.
  /// "f16-nkvo" is stock with its cache on the host.
  std::optional<std::vector<std::string>> against;
  size_t sequences = 1;  ///< Above 1, kvsift also decodes this many forks together.
  /// kvsift then decodes in rounds, and chance accepts this share of the drafts. Made-up weights need that.
  std::optional<double> acceptance;
  bool times_kernels = true;
  std::string chart;  ///< A file for BenchReport::Chart, if not empty.
};

struct BenchRow {
  size_t depth = 0;
  std::string name;
  bool is_stock = false;
  double prefill_per_second = 0;
  double decode_per_second = 0;           ///< The median of the repetitions.
  std::optional<double> prefill_speedup;  ///< Over the fastest stock row at this depth, as is the next.
  std::optional<double> decode_speedup;
  std::optional<double> together_per_second;  ///< The tokens of all the forks.
  double median_step_seconds = 0;
  double slow_step_seconds = 0;  ///< The 99th percentile.
  double slowest_step_seconds = 0;
  size_t cache_bytes = 0;
  /// Those of a process that ran this row alone, with the model's weights: after reading, and at the peak.
  size_t resident_bytes = 0;
  size_t peak_resident_bytes = 0;
};

/// Attention alone, for the model's heads, on a cache larger than the CPU's.
struct KernelRow {
  std::string name;
  double bytes_per_second = 0;
  double operations_per_second = 0;
  double speedup = 0;  ///< Over f16 with equal heads, for the same work.
};

struct BenchReport {
  std::vector<BenchRow> rows;
  size_t base_resident_bytes = 0;  ///< Of kvsift after a pass, with an empty cache.
  size_t gpu_peak_bytes = 0;       ///< Of its caches, on the fullest GPU.
  size_t sequences = 1;
  std::optional<size_t> filled_but;  ///< If the caches were made up: all but this many tokens.
  std::vector<KernelRow> kernels;
  /// What the same threads reach when they only read memory, or only multiply and add.
  double memory_bytes_per_second = 0;
  double peak_operations_per_second = 0;

  /// Markdown.
  std::string Table() const;
  /// An SVG image of speed and peak resident memory against depth.
  std::string Chart() const;
};

/// Times stock llama.cpp and kvsift on the same weights, threads and random tokens. The contenders take turns, after
/// each micro-batch and each repetition, so that a disturbance hits them alike. Resets the process's record of its peak
/// resident memory. Throws InputError before any work.
BenchReport BenchAgainstStock(const Model& model, const BenchOptions& options, const Observer& observer = {});

}  // namespace kvsift

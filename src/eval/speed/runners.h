// The ways to run a model that a benchmark compares.
#pragma once
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kvsift/session.h"

namespace kvsift {

class Runner {
 public:
  virtual ~Runner() = default;

  virtual std::string name() const = 0;
  /// Starts anew, with `filled` made-up entries.
  virtual void Reset(size_t filled) = 0;
  /// For kvsift's runners, `observer` hears of each micro-batch.
  virtual void Read(std::span<const Token> tokens, const Observer& observer) = 0;
  virtual size_t cache_bytes() const = 0;

  /// Makes the next Decode start from the depth that was read.
  virtual void PrepareDecode(size_t sequences) = 0;
  virtual void Decode(std::span<const Token> tokens, const std::function<void()>& on_step) = 0;
};

/// It decodes one sequence only.
std::unique_ptr<Runner> StockRunner(const Model& model, size_t capacity, bool flash_attention, CacheType type,
                                    bool is_offloaded);

/// `acceptance` is as in BenchOptions.
std::unique_ptr<Runner> SiftedRunner(const Model& model, Compression compression,
                                     std::optional<double> acceptance = {});

}  // namespace kvsift

#pragma once
#include <array>
#include <span>

#include "cache/attention/batch_item.h"
#include "kvsift/model.h"
#include "runtime/token_role.h"

namespace kvsift {

/// What a forward pass has to do, beside going over the weights.
struct PassLoad {
  static PassLoad Of(std::span<const BatchItem> items, TokenRole role);
  /// For generated tokens, all over one cache.
  static PassLoad Of(const TokenCache& cache, bool attends_to_full, size_t tokens);

  // These three leave out the first token, whose arithmetic hides behind the reading.
  double generated = 0;
  double prompt = 0;
  double products = 0;  // Tokens times entries per head.
  double entry_bytes = 0;
  double streamed_bytes = 0;
  double staged_bytes = 0;  // Those that go to a GPU.
  double offered = 0;       // Entries per head that a working set is chosen from.
  bool is_draft = false;
};

/// How long a model's passes take on this machine. It starts from their sizes, and learns from the clock.
class PassCosts {
 public:
  PassCosts(const ModelInfo& info, std::span<const LayerShape> layers);

  double Seconds(const PassLoad& load) const;
  /// `waited` is the part of `seconds` that went in waiting for the disk.
  void Note(const PassLoad& load, double seconds, double waited);
  /// Learns no more, so that the same request gets the same passes.
  void Fix() { is_fixed_ = true; }
  void SetDiskSpeed(double bytes_per_second) { disk_ = 1 / bytes_per_second; }

  /// For benchmarks, of all the passes that it was told of.
  struct Totals {
    double passes = 0;  // These three are of those that read from disk, or over a bus.
    double tokens = 0;
    double waited_seconds = 0;
    double draft_seconds = 0;
  };
  const Totals& totals() const { return totals_; }

 private:
  using Terms = std::array<double, 8>;

  Terms TermsOf(const PassLoad& load) const;

  Terms rates_;                 // The seconds for the weights, and for one of each of a load's amounts.
  Terms evidence_{};            // For each, in passes that went in it alone.
  double disk_ = 1 / 2e9;       // The seconds for a byte; at first, a guess at an SSD.
  double disk_evidence_ = 2e6;  // In bytes; at first, what that guess is worth.
  bool is_fixed_ = false;
  Totals totals_;
};

}  // namespace kvsift

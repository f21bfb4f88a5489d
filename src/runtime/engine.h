#pragma once
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "cache/kv_cache.h"
#include "kvsift/model.h"
#include "methods/signals.h"
#include "runtime/vocabulary.h"

struct llama_model;

namespace kvsift {

/// A model that runs on kvsift's caches. It holds no sequence's state, so one serves every session.
/// Safe to use from several threads. This header shows nothing of llama.cpp.
class Engine {
 public:
  Engine(const std::string& path, const ModelOptions& options);
  ~Engine();

  const ModelInfo& info() const { return info_; }
  const ModelFacts& facts() const { return facts_; }
  const Vocabulary& vocabulary() const;
  llama_model& weights() const;
  size_t micro_batch() const { return micro_batch_; }
  bool HasF32Weights() const;

  /// Runs at most a micro-batch of tokens, for which `cache` has been extended, and gives the last one's logits.
  /// If it throws, `logits` is unchanged and the new entries are void.
  void Forward(KvCache& cache, std::span<const Token> tokens, int32_t first_position, const std::stop_token& stop,
               std::vector<float>& logits);

  /// The same for a restoration's embeddings, with its adapter on. They predict nothing.
  void ForwardAdapted(KvCache& cache, const Restoration& restoration, int32_t first_position,
                      const std::stop_token& stop);

  /// Runs loops on the model's threads.
  ParallelFor Parallel();

 private:
  friend class StockSession;
  struct Parts;

  /// `decode` runs llama.cpp on `tokens` tokens. The caller holds the lock.
  std::span<const float> RunHooked(KvCache& cache, size_t tokens, const std::stop_token& stop,
                                   const std::function<std::span<const float>()>& decode);

  std::unique_ptr<Parts> parts_;
  ModelInfo info_;
  ModelFacts facts_;
  size_t micro_batch_;
};

}  // namespace kvsift

#pragma once
#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "cache/kv_cache.h"
#include "kvsift/model.h"
#include "methods/signals.h"
#include "runtime/vision/image_parts.h"
#include "runtime/vocabulary.h"

struct llama_model;

namespace kvsift {

/// The most sequences in one forward pass. llama.cpp keeps a row of logits resident for each.
inline constexpr size_t kMaxPassSequences = 16;

/// One sequence's tokens in a forward pass. Its cache has been extended by them.
struct ForwardShare {
  KvCache* cache;
  std::span<const Token> tokens;
  int32_t first_position;
  std::vector<float>* logits = nullptr;  // Gets those after the last token, unless null.
  const ImageParts* images = nullptr;    // Needed if the tokens are patches. Those share a pass with no others.
};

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
  size_t pass_sequences() const { return std::min(kMaxPassSequences, micro_batch_); }
  /// Recurrent layers take the same number of tokens from every sequence of a pass.
  bool needs_equal_shares() const { return info_.recurrent_bytes > 0; }
  bool HasF32Weights() const;
  /// Of an embedding that stands in for a token.
  size_t input_width() const;
  /// Read from the model's files on first use, which may throw Error.
  const std::string& fingerprint() const;
  /// The model's RoPE metadata, and a digest of the frequencies that came of it.
  std::map<std::string, std::string> rope_settings() const;

  /// Appends an image's patches and the tokens around them. Throws InputError, also if there is no projector.
  void AppendImage(const Image& image, std::vector<Token>& tokens, ImageParts& parts) const;
  /// Tells projectors apart; empty if there is none.
  std::string ProjectorIdentity() const;
  /// The keys and values that have been copied between the host and GPUs.
  size_t RowsCopied() const;

  /// Runs up to `pass_sequences()` sequences, of a micro-batch in all, in one pass over the weights. Forks of one cache
  /// should be neighbours. If it throws, no logits have changed and the new entries are void.
  void Forward(std::span<const ForwardShare> shares, const std::stop_token& stop);
  void Forward(const ForwardShare& share, const std::stop_token& stop) { Forward({&share, 1}, stop); }

  /// The same for a restoration's embeddings, with its adapter on. They predict nothing.
  void ForwardAdapted(KvCache& cache, const Restoration& restoration, int32_t first_position,
                      const std::stop_token& stop);

  /// Runs loops on the model's threads.
  ParallelFor Parallel();

 private:
  friend class StockSession;
  struct Parts;

  // engine_setup.cc
  void RefuseIf(std::string_view objection, const std::string& path) const;
  /// Finds what the survey's pass cannot show.
  void CompleteSurvey(const std::string& path);
  /// The caller holds the lock. Throws MemoryError, and then nothing has changed.
  void MakeRoomFor(size_t sequences);

  /// Encodes the share's image if need be, and returns the embeddings of its patches.
  const float* EmbeddingsOf(const ForwardShare& share, const std::stop_token& stop) const;
  /// The caller holds the lock.
  void RunHooked(std::span<const ForwardShare> shares, const float* embeddings, const std::stop_token& stop);

  std::unique_ptr<Parts> parts_;
  ModelInfo info_;
  ModelFacts facts_;
  size_t micro_batch_;
};

}  // namespace kvsift

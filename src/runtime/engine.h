#pragma once
#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "cache/attention/batch_item.h"
#include "kvsift/model.h"
#include "methods/model_facts.h"
#include "methods/signals.h"
#include "runtime/fingerprint.h"
#include "runtime/pass_costs.h"
#include "runtime/token_role.h"
#include "runtime/vocabulary.h"

struct llama_model;

namespace kvsift {

/// The most sequences in one forward pass. llama.cpp keeps a row of logits resident for each.
inline constexpr size_t kMaxPassSequences = 16;
/// llama.cpp's. No pass has more tokens that predict, since each takes a row of logits.
inline constexpr size_t kUsualMicroBatch = 512;

/// A limit on the host and the GPUs together, as a PagePool takes it.
struct MemoryLimit {
  size_t bytes;
  size_t on_top = 0;
};

class DraftModel;
class MtpHead;
struct LoadedModel;

/// A model that runs on kvsift's caches. It holds no sequence's state, so one serves every session.
/// Safe to use from several threads. This header shows nothing of llama.cpp.
class Engine {
 public:
  Engine(const std::string& path, const ModelOptions& options);
  /// Shares the other's weights and threads. Throws InputError.
  Engine(const Engine& other, std::span<const float> adapter_scales);
  ~Engine();

  const ModelInfo& info() const;
  const ModelFacts& facts() const;
  const Vocabulary& vocabulary() const;
  llama_model& weights() const;
  size_t micro_batch() const { return facts().bounded.pass_tokens; }
  size_t pass_sequences() const { return std::min(kMaxPassSequences, micro_batch()); }
  size_t pass_outputs() const { return std::min(kUsualMicroBatch, micro_batch()); }
  /// Recurrent layers take the same number of tokens from every sequence of a pass.
  bool needs_equal_items() const { return info().recurrent_bytes > 0; }
  bool HasF32Weights() const;
  /// Whether a generated token gets other entries than it would in a prompt.
  bool roles_differ() const;
  /// Of an embedding that stands in for a token.
  size_t input_width() const;
  /// Read from the model's files on first use, which may throw Error.
  std::string fingerprint(Coverage coverage = Coverage::kWhole) const;
  /// All else that decides the bits of an entry: the kernels, and where the layers run.
  std::string arithmetic() const;
  /// For one that a file holds.
  bool HasFingerprint(const std::string& saved) const { return saved == fingerprint(CoverageOf(saved)); }
  const std::vector<float>& adapter_scales() const { return adapter_scales_; }
  /// The model's RoPE metadata, and a digest of the frequencies that came of it.
  std::map<std::string, std::string> rope_settings() const;

  /// Appends an image's patches and the tokens around them. Throws InputError, also if there is no projector.
  void AppendImage(const Image& image, std::vector<Token>& tokens, ImageParts& parts) const;
  /// A token or a patch, as people should see it.
  std::string Shown(Token token) const;
  /// Tells projectors apart; empty if there is none.
  std::string ProjectorIdentity(Coverage coverage) const;
  /// The keys and values that have been copied between the host and GPUs, outside passes.
  size_t RowsCopied() const;
  /// The most that caches have held on any one GPU.
  size_t GpuPeakBytes() const;
  size_t HostWeightBytes() const;
  /// A default limit for the host, with the GPUs' own on top.
  MemoryLimit WithGpus(size_t host_bytes) const;

  /// Runs up to `pass_sequences()` sequences and branches, of a micro-batch in all, in one pass over the weights. Forks
  /// of one cache should be neighbours. Patches share a pass with no others. If it throws, no logits have changed, and
  /// the pass may be run again or its tokens taken back.
  void Forward(std::span<const BatchItem> items, const std::stop_token& stop, TokenRole role = TokenRole::kPrompt);
  void Forward(const BatchItem& item, const std::stop_token& stop) { Forward({&item, 1}, stop); }

  /// The same for a restoration's embeddings in place of the newest tokens, with its adapter on. They predict nothing,
  /// and a failure takes them back.
  void ForwardAdapted(TokenCache& cache, const Restoration& restoration);

  /// As its passes so far have shown them.
  PassCosts costs() const;
  void SetCosts(const PassCosts& costs);
  /// Null unless the options asked for one.
  DraftModel* draft_model() const;
  bool has_mtp_head() const;
  /// No pass runs meanwhile.
  void UseMtpHead(const std::function<void(MtpHead&)>& use);

  /// Runs loops on the model's threads.
  ParallelFor Parallel();

 private:
  friend class StockSession;

  /// Encodes the item's image if need be, and returns the embeddings of its patches.
  const float* EmbeddingsOf(const BatchItem& item, const std::stop_token& stop) const;
  // The caller of these holds the lock.
  void UseOwnScales();
  void RunHooked(std::span<const BatchItem> items, TokenRole role, const float* embeddings,
                 const std::stop_token& stop);

  std::shared_ptr<LoadedModel> loaded_;
  std::vector<float> adapter_scales_;
};

}  // namespace kvsift

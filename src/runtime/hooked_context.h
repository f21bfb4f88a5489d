#pragma once
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>

#include "runtime/attention/attention_hook.h"
#include "runtime/context.h"
#include "runtime/engine.h"
#include "runtime/recurrent_layers.h"
#include "runtime/weight_products.h"

namespace kvsift {

/// A llama.cpp context that runs on kvsift's caches. Its own cache is one micro-batch long, and is never read.
class HookedContext {
 public:
  /// Surveys one stock pass. Throws MemoryError.
  HookedContext(llama_model& model, const llama_context_params& base, const ThreadTeam& team, WeightProducts& products,
                size_t micro_batch, size_t sequences, bool gives_hidden);
  HookedContext(const HookedContext&) = delete;
  HookedContext& operator=(const HookedContext&) = delete;

  GraphSurvey& survey() { return survey_; }
  /// Once the survey is complete, and has no objection.
  void Hook();
  /// Another for the same model, already hooked.
  std::unique_ptr<HookedContext> WithRoomFor(size_t sequences) const;

  size_t sequences() const { return sequences_; }
  llama_context& get() const { return *context_->get(); }

  /// As Engine::Forward. With `embeddings`, there is one item, and a row of them stands in for each token.
  void Run(std::span<const BatchItem> items, TokenRole role, const float* embeddings, const std::stop_token& stop);
  double TakeWaitedSeconds() const { return hook_->TakeWaitedSeconds(); }

 private:
  bool Visit(ggml_tensor& node);
  /// Where the graph has paused.
  void Inspect(const ggml_tensor& node);
  /// llama.cpp may use the graph again, for tokens of another role.
  bool RestoreReplaced();
  static bool Watch(ggml_tensor* node, bool asks, void* data) noexcept;
  /// Only logits show that a pass's numbers stayed finite, so its first sequence always predicts.
  bool Predicts(std::span<const BatchItem> items, size_t index) const;
  void Add(const BatchItem& item, const float* embeddings, bool predicts);
  void Deliver(const BatchItem& item, size_t index) const;

  llama_model& model_;
  llama_context_params base_;
  const ThreadTeam& team_;
  WeightProducts& products_;
  size_t micro_batch_;
  size_t sequences_;
  bool gives_hidden_;
  GraphSurvey survey_;
  std::unique_ptr<AttentionHook> hook_;  // Null during the survey.
  std::unique_ptr<Context> context_;
  std::unique_ptr<RecurrentLayers> recurrent_;
  std::stop_token stop_;
  std::optional<TokenRole> role_;    // Unset in a pass whose bits promise nothing: one with no full cache.
  ggml_tensor* replaced_ = nullptr;  // The product at which the graph is about to pause.
  bool hook_pauses_ = false;
  std::exception_ptr failure_ = nullptr;  // In the callback, which none may cross.
};

}  // namespace kvsift

#pragma once
#include <map>
#include <mutex>

#include "runtime/drafting/draft_model.h"
#include "runtime/drafting/mtp_head.h"
#include "runtime/engine.h"
#include "runtime/fingerprint.h"
#include "runtime/gpu/gpu.h"
#include "runtime/hooked_context.h"
#include "runtime/llama_flags.h"
#include "runtime/lora.h"
#include "runtime/vision/projector.h"

namespace kvsift {

/// A model's weights, and what a survey of its graph has shown: all that an Engine runs on.
struct LoadedModel {
  /// Throws InputError, or UnsupportedModel.
  LoadedModel(const std::string& path, const ModelOptions& options);

  /// With the adapters at these scales, and llama.cpp's flags. Throws Error.
  std::string Fingerprint(Coverage coverage, std::span<const float> adapter_scales) const;

  LlamaFlags flags;
  Fingerprinter fingerprinter;
  llama_model_ptr weights;
  ModelInfo info;
  ModelFacts facts;
  Vocabulary vocabulary;
  Loras loras;  // `mutex` guards its scales.
  std::unique_ptr<Projector> projector;
  std::map<ggml_backend_buffer_type_t, std::shared_ptr<Gpu>> gpus;
  bool roles_differ = false;
  std::unique_ptr<DraftModel> draft_model;
  std::mutex costs_mutex;
  std::unique_ptr<PassCosts> costs;
  std::mutex mutex;  // Guards all below.
  ThreadTeam team;
  WeightProducts products;
  std::unique_ptr<HookedContext> context;
  std::unique_ptr<MtpHead> mtp_head;
  bool has_read_prompt = false;  // In the last pass.
};

}  // namespace kvsift

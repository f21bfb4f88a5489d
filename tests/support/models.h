#pragma once
#include <cmath>
#include <string>
#include <vector>

#include "eval/random_tokens.h"
#include "kvsift/session.h"

namespace kvsift {

/// Random weights and no tokeniser: 3 layers of 2 KV heads, with 32 channels.
inline const Model& TinyModel() {
  static const Model model("tests/parity/model.gguf", {.threads = 1});
  return model;
}

inline const Model& LongTinyModel() {
  static const Model model("tests/parity/model.gguf", {.threads = 1, .context = 16384});
  return model;
}

/// The same on two threads, which wait long for each other while tests run side by side.
inline const Model& ThreadedTinyModel() {
  static const Model model("tests/parity/model.gguf", {.threads = 2});
  return model;
}

/// `make models` writes it. One thread, since tests run side by side.
inline const Model& DemoModel() {
  static const Model model("build/models/demo.gguf", {.threads = 1});
  return model;
}

/// Random weights with a real tokeniser and chat template. `make models` writes it.
inline constexpr const char* kBabblerPath = "build/models/babbler.gguf";

inline const Model& Babbler() {
  static const Model model(kBabblerPath, {.threads = 1});
  return model;
}

/// The same with the control tokens of all of llama.cpp's chat templates, and no template of its own.
inline const Model& Polyglot() {
  static const Model model("build/models/polyglot.gguf", {.threads = 1});
  return model;
}

/// A file of tools/model_families.py, which `make models` runs.
inline std::string FamilyPath(const std::string& name) { return "build/models/families/" + name + ".gguf"; }

inline Compression InF32(Compression compression = {}) {
  compression.key_type = compression.value_type = CacheType::kF32;
  return compression;
}

inline double RelativeDistance(std::span<const float> got, std::span<const float> expected) {
  double distance = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    distance += std::pow(got[i] - expected[i], 2);
    length += std::pow(expected[i], 2);
  }
  return std::sqrt(distance / length);
}

inline std::vector<Token> Tokens(size_t count, uint32_t seed = 1) { return RandomTokens(TinyModel(), count, seed); }

inline std::vector<float> Logits(const Session& session) { return {session.logits().begin(), session.logits().end()}; }

/// Every layer's heads in one list.
inline std::vector<std::vector<uint32_t>> Heads(const Session& session) {
  std::vector<std::vector<uint32_t>> heads;
  for (const auto& layer : session.kept()) heads.insert(heads.end(), layer.begin(), layer.end());
  return heads;
}

}  // namespace kvsift

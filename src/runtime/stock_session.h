#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kvsift/compression.h"
#include "kvsift/model.h"

namespace kvsift {

class Context;

/// A sequence on llama.cpp's own cache and attention, with the model's weights and threads: the reference that
/// `check`, `bench` and `eval` compare with.
class StockSession {
 public:
  StockSession(const Model& model, size_t capacity, bool flash_attention, CacheType type);
  ~StockSession();

  /// Whether llama.cpp can quantise the model's cache: its heads must be whole blocks.
  static bool CanQuantize(const Model& model);
  /// What a cache of this type takes where an f16 one takes `f16_bytes`.
  static size_t Bytes(CacheType type, size_t f16_bytes);

  /// Returns the logits after the last token, which are valid until the next call.
  std::span<const float> Feed(std::span<const Token> tokens);
  /// Starts an empty session with `tokens` entries of zeros, without running the model.
  void Fill(size_t tokens);
  /// Forgets all but the first `tokens`.
  void Rewind(size_t tokens);

 private:
  Model model_;
  size_t capacity_;
  bool flash_attention_;
  CacheType type_;
  std::unique_ptr<Context> context_;
  int32_t next_position_ = 0;
};

}  // namespace kvsift

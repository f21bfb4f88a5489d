#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvsift/compression.h"
#include "kvsift/model.h"

namespace kvsift {

class Context;
class ImageParts;

/// A sequence on llama.cpp's own cache and attention, with the model's weights and threads: the reference that
/// `check`, `bench` and `eval` compare with.
class StockSession {
 public:
  /// Unless `is_offloaded`, its cache stays on the host, as with -nkvo.
  StockSession(const Model& model, size_t capacity, bool flash_attention, CacheType type, bool is_offloaded = true);
  ~StockSession();

  /// Whether llama.cpp can quantise the model's cache: its heads must be whole blocks.
  static bool CanQuantize(const Model& model);
  /// What a cache of this type needs.
  static size_t Bytes(const Model& model, CacheType type, size_t tokens);

  /// Returns the logits after the last token, which are valid until the next call; after an image, none.
  std::span<const float> Feed(std::span<const Token> tokens, const ImageParts* images = nullptr);
  /// Starts an empty session with `tokens` entries of zeros, without running the model.
  void Fill(size_t tokens);

  /// A place to go back to, with what the sliding and recurrent layers held there.
  struct Mark {
    int32_t position = 0;
    std::vector<uint8_t> bounded_state = {};
  };
  Mark Here() const;
  void Rewind(const Mark& mark);

 private:
  Model model_;
  size_t capacity_;
  bool flash_attention_;
  CacheType type_;
  bool is_offloaded_;
  std::unique_ptr<Context> context_;
  int32_t next_position_ = 0;
};

}  // namespace kvsift

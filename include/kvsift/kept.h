#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace kvsift {

struct CacheStats {
  std::string method;
  size_t tokens_seen = 0;
  double entries_mean = 0;          ///< Per head.
  double ratio = 0;                 ///< The fraction of entries removed.
  size_t bytes = 0;                 ///< Allocated, with page rounding, tags and recorded queries.
  size_t peak_bytes = 0;            ///< The most that the session and its forks have held together.
  size_t full_bytes = 0;            ///< What llama.cpp's f16 cache needs for `tokens_seen`.
  size_t context_used = 0;          ///< Positions taken: `tokens_seen`, or fewer where keys are re-rotated.
  bool saw_question = false;        ///< The cache was compressed for one question, and is good for no other.
  std::vector<size_t> lazy_layers;  ///< Those in which every head keeps only its first and newest tokens.
  size_t streaming_heads = 0;       ///< All the heads that do.
  size_t device_bytes = 0;          ///< The part of `bytes` that is on GPUs.
  bool exact = false;               ///< Every token was sampled against the whole cache.
  size_t disk_bytes = 0;            ///< Spilled now. `bytes` and `peak_bytes` are memory alone.
  size_t disk_read_bytes = 0;       ///< Read back so far.
  std::string warning = {};         ///< What the user should be told, such as why the cache is not exact.
};

/// Source indices of the entries held, ascending, by layer and KV head.
using KeptSets = std::vector<std::vector<std::vector<uint32_t>>>;

/// An image, or a tile of one, as the model's encoder saw it.
struct KeptTile {
  size_t first_token;
  size_t tokens;
  size_t columns;                          ///< Its tokens fill a grid row by row; 0 if they form none.
  std::shared_ptr<const std::string> bmp;  ///< A small copy, as a BMP file.
};

/// What a cache holds of its text.
struct KeptMap {
  std::string model_name;
  CacheStats stats;
  std::vector<std::string> pieces;  ///< Each token's bytes, which may end within a character.
  KeptSets kept;
  std::vector<KeptTile> tiles = {};

  /// One page that needs no other file: the text and images, shaded by the heads that kept each token, and a map of
  /// layers by heads.
  std::string Html() const;
};

}  // namespace kvsift

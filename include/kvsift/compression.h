#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kvsift {

/// How the cache stores keys or values. kQ8 and kQ4 are llama.cpp's q8_0 and q4_0: 8.5 and 4.5 bits per channel.
enum class CacheType : uint8_t { kF16, kF32, kQ8, kQ4 };
inline constexpr std::array kCacheTypes = {CacheType::kF16, CacheType::kF32, CacheType::kQ8, CacheType::kQ4};

/// llama.cpp's name for it, such as "q8_0".
const char* CacheTypeName(CacheType type);

enum class Compat : uint8_t {
  kNone,
  /// kvpress's defaults and rounding. Nothing is pinned, short prompts are cut, and a head may be emptied.
  kKvpress,
};

/// What a session keeps. Set at most one of `ratio`, `budget` and `kv_memory`.
/// Nothing is evicted unless `method` names one that evicts, or the session is `endless`. Otherwise the size says how
/// much stays in memory, and the rest goes to disk. A method that evicts takes ratio 0.5 unless it is given a size.
struct Compression {
  /// An expression such as "adakv(snapkv(window_size=32))". Empty picks the default.
  std::string method;
  /// The fraction of a document's entries to remove, in [0, 1). Questions and answers are added whole.
  std::optional<double> ratio;
  /// Mean entries per head. It also holds while decoding.
  std::optional<size_t> budget;
  /// Bytes for the session and all its forks, at their peak.
  std::optional<size_t> kv_memory;
  /// Tokens between compressions; 0 compresses once, after the text. The default is 0 for a ratio, else up to 512.
  std::optional<size_t> chunk;
  /// A ratio leaves a sequence alone while it has fewer tokens than this.
  size_t min_tokens = 128;
  Compat compat = Compat::kNone;
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  /// Token ids in place of the words with which kvzip asks for a repetition, and of the end of that turn.
  std::optional<std::vector<int32_t>> replay_prefix;

  /// Under `budget` or `kv_memory`, a full context is no end: the entries close up to consecutive positions, and a head
  /// that is nearly as long as the context loses its oldest. Only for a model with plain RoPE. With no method
  /// and no ratio, it evicts with DefaultEvictingMethod(), and with no size either, its budget is the context.
  bool endless = false;

  /// Where a method that forgets nothing spills entries. Empty takes kvsift in the user's cache folder,
  /// which must be on a local disk.
  std::string spill_dir = {};
  /// The most bytes there, for the session and all its forks. Unset: what the disk has free.
  std::optional<size_t> spill_size = {};

  bool operator==(const Compression&) const = default;
  /// Whether `endless` would have any effect. Throws as Validate does.
  bool CanBeEndless() const;
  /// Whether the method is `skim`, which only a Document or a request's `documents` can use. The same.
  bool Skims() const;
  /// Throws InputError for any fault that shows without a model.
  void Validate() const;
};

}  // namespace kvsift

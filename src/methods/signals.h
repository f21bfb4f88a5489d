// What a method can have the session gather for it, beyond the cache's entries.
#pragma once
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/evicting/head_view.h"

namespace kvsift {

/// Some floats for each head of a layer.
using HeadFloats = std::vector<std::vector<float>>;

/// Digests the queries or inputs of tokens soon after they are read, so that they need not be kept. Its results go to
/// the table named `key`, which HeadView::Gathered reads. Layers are recorded concurrently.
class Recorder {
 public:
  virtual ~Recorder() = default;

  /// The end of those of the `pending` tokens that it will take now. It leaves at most `lag` for later.
  virtual size_t Reach(TokenRange pending, bool /*before_cut*/) const { return pending.end; }
  /// A float for each slot of `tokens`, or else what they add to the sums.
  virtual HeadFloats Record(std::span<const HeadView> heads, TokenRange tokens) const = 0;
  /// How many sums it keeps per head. 0: its table follows the entries.
  virtual size_t Sums(const LayerShape& /*shape*/) const { return 0; }

  std::string key;  // Recorders with one key must record the same.
  bool reads_queries = false;
  bool reads_inputs = false;
  size_t lag = 0;
};

/// Has the model read the text again, piece by piece on a fork of the cache, and scores each piece's entries by the
/// attention that they draw then. The scores go to the table named `key`.
struct Replay {
  /// What precedes the first piece, and each later one. With none, the copy follows the text directly.
  struct Instructions {
    std::string first;
    std::string later;
  };

  std::string key;
  size_t piece;  // The most tokens to read again at once.
  std::optional<Instructions> instructions;
  /// If set, the softmax is over just this many first tokens, the piece and what is replayed.
  std::optional<size_t> sinks;
  QueryWeight weight = QueryWeight::kOne;
  bool takes_maximum = true;  // Over the replayed tokens, rather than the mean.
  /// Turns a layer's attention, a matrix of [query head][slot of the piece] for each head, into scores.
  std::function<HeadFloats(std::span<const HeadView> heads, TokenRange piece, std::span<Matrix> attention)> finish;
};

/// The queries whose attention is summed in each entry's notes.
enum class MassOf : uint8_t { kNone, kLastQueries, kAllQueries };  // The last: that of each pass after the first.

/// What a part of a method must have gathered for it.
struct Needs {
  size_t queries = 0;  // How many of the newest it reads.
  MassOf mass = MassOf::kNone;
  std::vector<std::shared_ptr<const Recorder>> recorders = {};
  std::vector<std::shared_ptr<const Replay>> replays = {};
  bool first_scores = false;  // Re-rotation would change its scores, so each entry keeps its first.
  bool is_costly = false;     // It takes much longer than moving the entries, so it should run seldom.

  /// Returns false if the two would store different things with each entry.
  bool Add(const Needs& more);
};

/// A change of low rank to one of a model's matrices: it gains `up` times `down`.
struct LowRankChange {
  std::string tensor;  // Its name in the GGUF file.
  Matrix down;
  Matrix up;
};

/// Entries that are added before a prompt's cut, by running learned embeddings through an adapted model.
struct Restoration {
  Matrix embeddings;
  std::vector<LowRankChange> adapter;
};

}  // namespace kvsift

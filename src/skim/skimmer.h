#pragma once
#include <list>

#include "kvsift/document.h"
#include "skim/retrieval_heads.h"
#include "skim/skim_text.h"
#include "skim/window_caches.h"

namespace kvsift {

/// What skimming need not work out twice. It holds no text. Safe to use from several threads.
struct SkimMemo {
  std::mutex mutex;
  std::map<std::string, SkimCalibration> calibrations;  // By CacheIdentity.
  std::list<std::pair<std::string, Choice>> choices;    // The latest first, so that sources cost no search.
};

struct SkimProgress {
  size_t kept = 0;    // Tokens of the text whose windows were opened,
  size_t read = 0;    // and those that were read.
  size_t unread = 0;  // What `read` will come to.
  size_t others = 0;  // All else that has gone through the model.
};

/// Chooses the passages of a text that questions are answered from. It lasts for one call.
///
/// Each window is read once, on its own. A question is put to every window, and its attention scores their passages.
/// The best are read together and scored again, in rounds, until they fit in the room.
class Skimmer {
 public:
  /// All that it reads starts as a copy of `empty`. `owner` keeps apart what the memo has.
  Skimmer(const Sequence& empty, const SkimText& text, WindowCaches& caches, SkimMemo& memo, std::string owner = "")
      : empty_(empty), text_(text), caches_(caches), memo_(memo), owner_(std::move(owner)) {}

  /// What is left to read. It throws if that has no room. `seconds` takes a short run of the model.
  Passes Foresee(Estimate& estimate);
  /// Reads the windows that are not kept.
  Passes Read();
  /// The same, and then fills in an excerpt for each question. `are_alone`: no other message comes between the two.
  Passes Choose(std::span<const std::string> questions, bool are_alone, std::vector<Excerpt>& excerpts);

  std::function<void(const SkimProgress&)> on_progress;
  SkimProgress progress;

 private:
  using Scores = std::vector<float>;  // By passage.

  Window WindowOf(std::span<const size_t> passages) const;
  /// Notes which windows are unread. Only `tokens`, `unread_tokens` and `disk_bytes` are set.
  Estimate Survey();
  Passes FindHeads();
  /// Opens or reads a window, and puts the questions to it.
  Passes Visit(size_t index, std::span<const std::vector<Token>> questions, std::span<Scores> scores);
  Passes Sweep(std::span<const std::vector<Token>> questions, std::span<Scores> scores);
  /// Fills in the note, unless it suits the window and the heads.
  Passes Score(const Sequence& read, const Window& window, WindowNote& note, std::span<const size_t> passages,
               std::span<const std::vector<Token>> questions, std::span<Scores> scores);
  Passes Narrow(const std::vector<Token>& question, Scores& scores);
  std::string KeyOf(std::string_view question, bool is_alone) const;

  const Sequence& empty_;
  const SkimText& text_;
  WindowCaches& caches_;
  SkimMemo& memo_;
  const std::string owner_;
  SkimCalibration calibration_;
  std::vector<bool> is_kept_;  // By window.
};

/// Says of an answer from an excerpt that it is not exact, and why.
void MarkAsSkimmed(CacheStats& stats, const std::string& method, double share);

}  // namespace kvsift

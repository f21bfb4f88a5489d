#pragma once
#include "documents/layout.h"
#include "methods/method.h"
#include "runtime/engine.h"

namespace kvsift {

/// Some passages of a text, in order, as a prompt's tokens.
struct Excerpt {
  std::vector<Token> tokens;
  Layout layout;
  double share = 0;  // Of the text's tokens.

  /// Appends it to a prompt that has no files yet, and returns its layout there.
  Layout AppendTo(std::vector<Token>& prompt) const;
};

/// The passages that an answer gets.
struct Choice {
  std::vector<size_t> passages;       // In order.
  std::vector<size_t> repeated = {};  // The best of those, which come again just before the question.
};

/// Files of any length, cut into passages and into windows of those. It does not change.
class SkimText {
 public:
  struct Passage {
    TokenRange tokens;
    size_t file;
    size_t line;
    std::optional<size_t> table_head;  // For a later row of a table, the first.
    bool is_heading = false;           // The file's name.
    bool has_words = true;
  };

  /// What stands before an excerpt's passages, and after them.
  struct Frame {
    std::vector<Token> opening;
    std::vector<Token> closing;
  };

  /// The layout's files follow each other in `tokens`. The rules are cut down to what the model's context allows.
  SkimText(const Engine& engine, std::span<const Token> tokens, Layout layout, SkimRules rules);

  const SkimRules& rules() const { return rules_; }
  const Layout& layout() const { return layout_; }
  size_t size() const { return layout_.back().end - layout_.front().begin; }
  const std::vector<Passage>& passages() const { return passages_; }
  /// Ranges of passages.
  const std::vector<SlotRange>& windows() const { return windows_; }
  std::span<const Token> TokensOf(size_t passage) const;
  /// The same for all texts that would be skimmed alike.
  const std::string& digest() const { return digest_; }

  /// The passages with the highest scores above 0, as many as fit in `room` once they are set out. In order.
  std::vector<size_t> Best(std::span<const float> scores, size_t room) const;
  /// The same for an answer, within the rules' room and above their cutoff.
  Choice Choose(std::span<const float> scores, const Frame& frame) const;
  Excerpt ExcerptOf(const Choice& choice, const Frame& frame) const;
  /// A small model that has not met the question takes scattered passages for something to sum up. It is empty if it
  /// would take more than a quarter of the room.
  Frame FrameFor(const Engine& engine, std::string_view question) const;
  /// What stands between two passages that were not neighbours.
  const std::vector<Token>& gap() const { return gap_; }

 private:
  /// Adds a passage's tokens, in a run of their own unless they go on with the last.
  void Append(size_t index, bool goes_on, Excerpt& excerpt) const;
  void AddPassages(const Engine& engine, size_t file, std::vector<uint64_t>& ranks);

  SkimRules rules_;
  std::vector<Token> tokens_;
  Layout layout_;
  std::vector<Token> gap_;
  std::vector<Token> reprise_;  // Stands before the repeated passages.
  std::vector<Passage> passages_;
  std::vector<std::optional<size_t>> headings_;  // By file.
  std::vector<SlotRange> windows_;
  std::string digest_;
};

}  // namespace kvsift

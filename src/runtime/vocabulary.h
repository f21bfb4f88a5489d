#pragma once
#include <bitset>
#include <cstddef>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/arithmetic.h"
#include "kvsift/model.h"

struct llama_vocab;

namespace kvsift {

/// Text to tokens and back. A model may have no tokeniser; then only token ids work.
class Vocabulary {
 public:
  explicit Vocabulary(const llama_vocab& vocab);

  const llama_vocab& get() const { return *vocab_; }
  size_t size() const;
  bool has_tokenizer() const;
  void RequireTokenizer() const;
  /// Throws InputError if an id is outside the vocabulary.
  void RequireValid(std::span<const Token> tokens) const;

  /// No text of this size has fewer tokens.
  size_t LeastTokens(size_t text_bytes) const { return DivideUp(text_bytes, longest_piece_); }
  /// For users' text.
  std::vector<Token> Plain(std::string_view text) const;
  /// For a template's own text, where control tokens are spelt out.
  std::vector<Token> WithControl(std::string_view text) const;
  struct Spelt {
    size_t begin;
    size_t end;
    Token token;
  };
  /// The first control token that the text spells from that byte on, and of those there the longest.
  std::optional<Spelt> FindControl(std::string_view text, size_t from) const;
  /// Puts the beginning-of-sequence token first, if the model uses one and it is not there.
  void AddStart(std::vector<Token>& tokens) const;

  /// The bytes of a token, which may end within a character. Control tokens have none.
  std::string Piece(Token token) const;
  /// The same, but a control token is spelt out.
  std::string Spelling(Token token) const;
  /// Whether the tokeniser drops the white space before the token, or after it.
  bool StripsLeft(Token token) const;
  bool StripsRight(Token token) const;
  bool EndsGeneration(Token token) const;

 private:
  std::vector<Token> Tokenize(std::string_view text, bool parse_control) const;
  std::vector<Token> TokenizeAtOnce(std::string_view text, bool parse_control) const;
  /// The first place from `from` on where a token ends whatever lies further off, or else the text's end.
  size_t NextBreak(std::string_view text, size_t from, bool parse_control) const;

  std::string Render(Token token, bool spells_control) const;

  const llama_vocab* vocab_;
  size_t longest_piece_ = 1;
  std::unordered_map<std::string_view, Token> controls_;
  std::bitset<256> control_starts_;
  std::set<size_t, std::greater<>> control_lengths_;
};

}  // namespace kvsift

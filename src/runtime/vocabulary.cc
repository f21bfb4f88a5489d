#include "runtime/vocabulary.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/decode.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/cancel.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "llama.h"

namespace kvsift {
namespace {

/// llama.cpp cannot be stopped, holds a hundred bytes for each of a text's, and takes time as the square of its special
/// tokens. So it gets a long text in stretches, each after a little of what comes before.
constexpr size_t kStretchBytes = size_t{16} << 10;
constexpr size_t kLongestStretch = size_t{1} << 20;
constexpr size_t kNearBytes = 256;

size_t CharacterStart(std::string_view text, size_t at) {
  while (at < text.size() && (text[at] & 0xC0) == 0x80) --at;
  return std::min(at, text.size());
}

/// Within a word or a run of one sign, the tokens may depend on where that began.
bool MayBreak(unsigned char before, unsigned char after) {
  const auto is_in_word = [](unsigned char byte) { return byte >= 0x80 || std::isalnum(byte) != 0; };
  return !is_in_word(after) && (is_in_word(before) || ((after == '<' || after == '[') && before != after));
}

}  // namespace

Vocabulary::Vocabulary(const llama_vocab& vocab) : vocab_(&vocab) {
  if (!has_tokenizer()) return;
  for (Token token = 0; std::cmp_less(token, size()); ++token) {
    const std::string_view text = llama_vocab_get_text(vocab_, token);
    longest_piece_ = std::max(longest_piece_, text.size());
    if (text.empty() ||
        (llama_vocab_get_attr(vocab_, token) & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) == 0)
      continue;
    controls_[text] = token;
    control_starts_.set(static_cast<unsigned char>(text[0]));
    control_lengths_.insert(text.size());
  }
}

size_t Vocabulary::size() const { return llama_vocab_n_tokens(vocab_); }

bool Vocabulary::has_tokenizer() const { return llama_vocab_type(vocab_) != LLAMA_VOCAB_TYPE_NONE; }

void Vocabulary::RequireTokenizer() const {
  if (!has_tokenizer())
    throw InputError("the model has no tokeniser, so it takes only token ids, as in `kvsift trace`.");
}

void Vocabulary::RequireValid(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || std::cmp_greater_equal(token, size())) {
      throw InputError(Cat("token id ", token, " is outside the model's vocabulary of ", size(), "."));
    }
  }
}

std::vector<Token> Vocabulary::Tokenize(std::string_view text, bool parse_control) const {
  RequireTokenizer();
  if (text.size() > kMaxTextBytes) throw InputError(Cat("a text may have at most ", FormatBytes(kMaxTextBytes), "."));
  RequireUtf8(text, "the text");
  std::vector<Token> tokens;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    CancelScope::Check();
    end = NextBreak(text, begin + kStretchBytes, parse_control);
    const size_t lead = CharacterStart(text, SaturatingSub(begin, kNearBytes));
    const std::vector<Token> stretch = TokenizeAtOnce(text.substr(lead, end - lead), parse_control);
    const size_t known = begin == 0 ? 0 : TokenizeAtOnce(text.substr(lead, begin - lead), parse_control).size();
    tokens.insert(tokens.end(), stretch.begin() + static_cast<ptrdiff_t>(std::min(known, stretch.size())),
                  stretch.end());
  }
  return tokens;
}

size_t Vocabulary::NextBreak(std::string_view text, size_t from, bool parse_control) const {
  for (size_t at = from; at < text.size(); ++at) {
    if (at - from > kLongestStretch)
      throw InputError(Cat("the text has over ", FormatBytes(kLongestStretch), " with no break between words."));
    if (!MayBreak(text[at - 1], text[at])) continue;
    CancelScope::Check();
    const size_t lead = CharacterStart(text, at - kNearBytes);
    const std::vector<Token> before = TokenizeAtOnce(text.substr(lead, at - lead), parse_control);
    const std::vector<Token> around =
        TokenizeAtOnce(text.substr(lead, CharacterStart(text, at + kNearBytes) - lead), parse_control);
    if (std::ranges::mismatch(before, around).in1 == before.end()) return at;
  }
  return text.size();
}

std::vector<Token> Vocabulary::TokenizeAtOnce(std::string_view text, bool parse_control) const {
  // A token has at least one byte, but for the space that some tokenisers put before each fragment.
  std::vector<Token> tokens(2 * text.size() + 4);
  const int32_t count = llama_tokenize(vocab_, text.data(), static_cast<int32_t>(text.size()), tokens.data(),
                                       static_cast<int32_t>(tokens.size()), false, parse_control);
  if (count < 0) throw InputError("the model's tokeniser cannot read the text.");
  return {tokens.begin(), tokens.begin() + count};
}

std::vector<Token> Vocabulary::Plain(std::string_view text) const { return Tokenize(text, false); }

std::vector<Token> Vocabulary::WithControl(std::string_view text) const { return Tokenize(text, true); }

std::optional<Vocabulary::Spelt> Vocabulary::FindControl(std::string_view text, size_t from) const {
  for (size_t at = from; at < text.size(); ++at) {
    if (!control_starts_[static_cast<unsigned char>(text[at])]) continue;
    for (const size_t length : control_lengths_) {
      const auto found = controls_.find(text.substr(at, length));
      if (found != controls_.end()) return Spelt{at, at + found->first.size(), found->second};
    }
  }
  return std::nullopt;
}

void Vocabulary::AddStart(std::vector<Token>& tokens) const {
  const Token start = llama_vocab_bos(vocab_);
  if (!llama_vocab_get_add_bos(vocab_) || start == LLAMA_TOKEN_NULL) return;
  if (tokens.empty() || tokens.front() != start) tokens.insert(tokens.begin(), start);
}

std::string Vocabulary::Render(Token token, bool spells_control) const {
  // With no room, llama.cpp returns minus the length.
  std::string piece(-llama_token_to_piece(vocab_, token, nullptr, 0, 0, spells_control), '\0');
  llama_token_to_piece(vocab_, token, piece.data(), static_cast<int32_t>(piece.size()), 0, spells_control);
  return piece;
}

std::string Vocabulary::Piece(Token token) const { return Render(token, false); }

std::string Vocabulary::Spelling(Token token) const { return Render(token, true); }

bool Vocabulary::StripsLeft(Token token) const {
  return (llama_vocab_get_attr(vocab_, token) & LLAMA_TOKEN_ATTR_LSTRIP) != 0;
}

bool Vocabulary::StripsRight(Token token) const {
  return (llama_vocab_get_attr(vocab_, token) & LLAMA_TOKEN_ATTR_RSTRIP) != 0;
}

bool Vocabulary::EndsGeneration(Token token) const { return llama_vocab_is_eog(vocab_, token); }

}  // namespace kvsift

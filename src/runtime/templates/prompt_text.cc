#include "runtime/templates/prompt_text.h"

#include <algorithm>

#include "base/strings.h"

namespace kvsift {
namespace {

void AddPlain(const Vocabulary& vocabulary, std::string_view text, TokenRange bytes, PromptTokens& out) {
  const std::vector<Token> tokens = vocabulary.Plain(text.substr(bytes.begin, bytes.size()));
  out.tokens.insert(out.tokens.end(), tokens.begin(), tokens.end());
  out.ends.resize(out.tokens.size());
  // From the end, since some tokenisers put a space before the text.
  size_t end = bytes.end;
  for (size_t i = out.tokens.size(); i > out.tokens.size() - tokens.size(); --i) {
    out.ends[i - 1] = end;
    end = std::max(bytes.begin, SaturatingSub(end, vocabulary.Piece(out.tokens[i - 1]).size()));
  }
}

bool IsSpace(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }

}  // namespace

PromptTokens TokenizeText(const Engine& engine, const PromptText& prompt, TokenRange bytes, PromptTokens out) {
  const Vocabulary& vocabulary = engine.vocabulary();
  const std::string_view text = prompt.text;
  size_t done = bytes.begin;
  for (const PromptText::Special& special : prompt.specials) {
    const TokenRange own = special.bytes;
    const std::optional<Token> control = special.control;
    if (own.begin < bytes.begin || own.end > bytes.end) continue;
    const bool strips_left = control && vocabulary.StripsLeft(*control);
    const bool strips_right = control && vocabulary.StripsRight(*control);
    TokenRange before{std::min(done, own.begin), own.begin};
    while (strips_left && before.size() > 0 && IsSpace(text[before.end - 1])) --before.end;
    AddPlain(vocabulary, text, before, out);
    control ? out.tokens.push_back(*control) : engine.AppendImage(prompt.images[special.image], out.tokens, out.images);
    out.ends.resize(out.tokens.size(), done = own.end);
    while (strips_right && done < bytes.end && IsSpace(text[done])) ++done;
  }
  AddPlain(vocabulary, text, {done, bytes.end}, out);
  return out;
}

}  // namespace kvsift

#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine.h"

namespace kvsift {

/// What stands for an image in a prompt's text, as in llama-server.
inline constexpr std::string_view kImageText = "<__media__>";

/// A rendered chat, and what its bytes are.
struct PromptText {
  /// Bytes that are not to be read as text: one of the template's own control tokens, or else an image.
  struct Special {
    TokenRange bytes;
    std::optional<Token> control;
    size_t image = 0;
  };

  std::string text;
  std::vector<Special> specials = {};
  std::vector<Image> images = {};
  // Where the messages' texts lie, without their white space. One that the template dropped or reworked has no place.
  std::optional<TokenRange> system = {};
  std::vector<TokenRange> turns = {};
  std::optional<TokenRange> continued = {};
  std::vector<size_t> tools = {};  // A byte of each definition.
};

struct PromptTokens {
  std::vector<Token> tokens;
  std::vector<size_t> ends;  // The byte after each.
  ImageParts images;
};

/// Tokenises part of a prompt as llama.cpp would, but with no control tokens other than its specials. They go after
/// `out`'s.
PromptTokens TokenizeText(const Engine& engine, const PromptText& prompt, TokenRange bytes, PromptTokens out = {});

}  // namespace kvsift

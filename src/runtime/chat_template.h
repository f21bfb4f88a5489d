#pragma once
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace kvsift {

struct Turn {
  std::string role;
  std::string text;
};

/// A part of a prompt. Only the template's own parts may spell control tokens.
struct Passage {
  std::string text;
  std::optional<size_t> turn = {};  // Unset: it is the template's.
};

/// One of the chat formats that llama.cpp's public interface knows.
class ChatTemplate {
 public:
  /// Takes the built-in `name`, or else the one that llama.cpp recognises in the model's template, or else ChatML.
  ChatTemplate(const Engine& engine, const std::string& name);

  /// The template's passages and the turns', by turns, starting and ending with the template's.
  /// Throws InputError if llama.cpp does not know the template, or if that has no place for a turn.
  std::vector<Passage> Render(std::span<const Turn> turns, bool opens_reply) const;

  /// The system prompt that the model's template spells out for conversations without one, or "".
  std::string DefaultSystemPrompt() const;

 private:
  std::string name_;
  std::string source_;
};

}  // namespace kvsift

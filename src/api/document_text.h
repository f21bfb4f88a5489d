#pragma once
#include <optional>

#include "api/answer_format.h"
#include "documents/layout.h"
#include "kvsift/shelf.h"
#include "runtime/templates/sequel.h"

namespace kvsift {

struct Skimming;

/// A Document's prompt. Its forks share it.
struct DocumentText {
  std::vector<Token> context = {};
  size_t pinned = 0;
  size_t text_start = 0;
  Layout layout = {};
  /// Set for a saved cache that does not end within the user's turn: what opens one.
  std::optional<std::vector<Token>> turn_start = {};
  std::vector<Token> answer_prefix = {};
  std::optional<Shelf> shelf = {};
  bool is_piped = false;  // What is piped in may be a secret that lies nowhere else, so no shelf gets it.
  bool is_dated = false;
  std::shared_ptr<const AnswerFormat> answers = nullptr;
  std::shared_ptr<const Skimming> skim = nullptr;
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "eval/tasks/metrics.h"
#include "kvsift/chat.h"

namespace kvsift {

struct Question {
  std::string text;
  std::string answer_prefix;
  std::vector<std::string> answers;
  size_t max_tokens;
  Metric metric = Metric::kAllFound;
  std::string task = {};
  std::vector<std::string> classes = {};
  bool first_line_only = false;
};

/// A text to compress, and what is asked about it. With no questions, its last tokens are predicted.
struct Sample {
  std::string context;
  std::vector<Question> questions;
  std::vector<std::string> images = {};  // The paths of those that come before the text.
  std::vector<Message> history = {};     // The chat before the user's turn that holds the text.
  bool is_dialogue = false;              // Each question follows the answer to the one before.
};

/// A sample that is made only when it is needed, since thousands of long ones would fill the memory.
struct SampleSource {
  std::string id;      // Another sample has another, so results can be kept by it.
  std::string origin;  // For errors.
  size_t length = 0;
  std::optional<double> depth = {};
  bool is_checked = true;  // Before the work starts. A generated task's first sample speaks for the rest.
  std::function<Sample()> make = {};
};

/// A short name for a content.
std::string Digest(std::string_view content);

}  // namespace kvsift

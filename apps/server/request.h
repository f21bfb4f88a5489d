#pragma once
#include <cstdint>

#include "server/fields.h"

namespace kvsift::server {

/// OpenAI's chat and text completions, and llama-server's own.
enum class Dialect : uint8_t { kChat, kText, kNative };

struct ReplyOptions {
  bool streams = false;
  bool streams_usage = false;
  bool streams_timings = false;
  bool streams_progress = false;
  bool returns_tokens = false;
};

struct Completion {
  Dialect dialect = Dialect::kNative;
  Request request;
  ReplyOptions options = {};
};

// Each throws InputError.
Completion ReadCompletion(const Backend& backend, const Call& call, Dialect dialect);
Chat ReadChat(Fields& body);
/// A string, or a list of ids and strings.
std::vector<Token> ReadTokens(const Model& model, const Json& content, const std::string& name, bool parses_control);

/// What llama-server calls the generation settings.
Json SettingsOf(const Completion& completion);

}  // namespace kvsift::server

// Reads the requests of every protocol into one type. Everything throws InputError.
#pragma once
#include <cstdint>

#include "server/attachments.h"
#include "server/responses_tools.h"

namespace kvsift::server {

/// OpenAI's chat and text completions and its Responses, Anthropic's Messages, and llama-server's own two.
enum class Dialect : uint8_t { kChat, kText, kResponses, kMessages, kNative, kInfill };

struct ReplyOptions {
  bool streams = false;
  bool streams_usage = false;
  bool streams_timings = false;
  bool streams_progress = false;
  bool returns_tokens = false;
  bool is_verbose = false;
  int64_t ping_seconds = 0;
  std::vector<std::string> fields = {};  // If any, a native reply has only these.
};

struct Completion {
  Dialect dialect = Dialect::kNative;  // An infill is answered as a native one.
  Request request;
  ReplyOptions options = {};
  std::vector<decltype(Request::prompt)> prompts = {};  // If there are several, each takes the request's place.
  size_t copies = 1;                                    // Replies to each.
  ToolOrigins origins = {};
};

Completion ReadCompletion(const Backend& backend, const Call& call, Dialect dialect);
/// A string, or a list of ids and strings.
std::vector<Token> ReadTokens(const Model& model, const Json& content, const std::string& name, bool parses_control);
/// What llama-server calls the generation settings.
Json SettingsOf(const Completion& completion);

// sampling_request.cc
struct Schema {
  std::string text;
  bool is_strict;
};
void ReadSampling(const Backend& backend, Fields& body, Request& request);
/// None for plain text.
std::optional<Schema> SchemaOfFormat(Fields& format);
void SetSchema(Request& request, const Schema& schema);
Json SettingsOf(const Sampling& sampling);

// chat_request.cc
Chat ReadChat(Fields& body, Attachments& attachments);
Role RoleOf(Fields& message);
/// OpenAI's, with a `filename` and `file_data`.
void AddFilePart(Fields& file, Attachments& attachments, Message& message);
Tool ToolOf(Fields& function);
/// `name_in` reads a choice that is an object.
void ReadToolChoice(Fields& body, Chat& chat, std::string (*name_in)(Fields&));

// responses_request.cc and messages_request.cc. The settings are those that go by other names there.
Chat ReadResponses(Fields& body, Attachments& attachments, ToolOrigins& origins);
void ReadResponsesSettings(Fields& body, Request& request);
Chat ReadMessages(Fields& body, Attachments& attachments);
void ReadMessagesSettings(Fields& body, Request& request);

// documents.cc and adapters.cc
std::vector<TextFile> ReadDocuments(Fields& body);
std::vector<float> ReadScales(const Backend& backend, Fields& body);

// completions.cc
Answer Complete(const Backend& backend, const Call& call, const Completion& completion);
/// Throws Cancelled if the client hangs up.
Reply Await(Ticket& ticket, const Call& call);

}  // namespace kvsift::server

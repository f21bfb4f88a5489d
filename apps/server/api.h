// The routes, apart from HTTP.
#pragma once
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/json_forms.h"
#include "server/adapters.h"
#include "server/converter.h"
#include "server/leniency.h"
#include "server/request_log.h"
#include "server/request_memory.h"
#include "server/server.h"

namespace kvsift::server {

using apps::Json;

inline constexpr const char* kBuildName = "kvsift-" KVSIFT_VERSION;

struct Backend {
  const ServerOptions& options;
  const Model& model;
  Service& service;
  std::shared_ptr<const ChatStart> start;
  Leniency& leniency;
  Adapters& adapters;
  Converter& converter;
};

struct Call {
  std::string body;
  std::map<std::string, std::string> parameters;  // Of the path and the query.
  std::string owner;                              // The API key, if the server asks for one.
  std::function<bool()> has_hung_up;              // Or the server has given up on it.
  std::shared_ptr<RequestMemory::Lease> memory;
  std::shared_ptr<RequestLog> log = std::make_shared<RequestLog>();
};

/// Sends a part of a stream, or with "" only looks at the connection. Returns false once the client has gone.
using Sender = std::function<bool(std::string_view)>;

struct Answer {
  std::string body;
  int status = 200;
  std::string type = "application/json; charset=utf-8";
  std::function<void(const Sender&)> stream = {};  // In place of the body.
};

struct Route {
  const char* method;
  const char* path;
  Answer (*answer)(const Backend&, const Call&);
  bool needs_key = true;
};

const std::vector<Route>& Routes();

// documents.cc
Answer ConvertDocument(const Backend& backend, const Call& call);
Answer FindSources(const Backend& backend, const Call& call);

// adapters.cc
Answer ListAdapters(const Backend& backend, const Call& call);
Answer ScaleAdapters(const Backend& backend, const Call& call);

// messages.cc
Answer AsMessagesError(Answer answer);

// slots.cc
Answer ListSlots(const Backend& backend, const Call& call);
Answer ActOnSlot(const Backend& backend, const Call& call);

// errors.cc. Each has llama-server's shape.
Answer ErrorAnswer(int status, const std::string& message);
/// For the exception that is being handled.
Answer AnswerForException();

}  // namespace kvsift::server

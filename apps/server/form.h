#pragma once
#include <memory>
#include <string>

#include "server/request.h"

namespace kvsift::server {

/// One reply, in the words of one protocol.
class Form {
 public:
  virtual ~Form() = default;

  virtual Json Whole(const Reply& reply) const = 0;
  /// The events of a stream for one update. `reply` is given with the last.
  virtual std::vector<Json> Events(const Update& update, const Reply* reply) = 0;
  /// What shows that a silent stream is alive. With none, a comment does.
  virtual std::vector<Json> Pings() { return {}; }
  /// The events that end a stream that has failed.
  virtual std::vector<Json> Failure(const Answer& error) { return std::vector(1, Json::parse(error.body)); }
};

/// `index` counts the replies to one request.
std::unique_ptr<Form> CompletionForm(const Backend& backend, const Completion& completion, const Request& request,
                                     size_t index, const std::string& id);
std::unique_ptr<Form> ResponsesForm(const Backend& backend, const Completion& completion);
std::unique_ptr<Form> MessagesForm(const Backend& backend);

// What they share.
std::string RandomId();
/// Passes on what is new, as the model wrote it: the rest of a call, any text, and then new calls.
void InOrder(const ReplyText& added, const std::function<void(const std::string&)>& on_reasoning,
             const std::function<void(const std::string&)>& on_content,
             const std::function<void(const CallPart&)>& on_call);
bool IsCutShort(const Reply& reply);
Json TimingsOf(const Reply& reply);
Json ProgressOf(const Reply& progress);
/// Adds `timings` and `kv_cache`.
Json WithMeasures(Json json, const Reply& reply);
/// The field `kv_cache`.
Json CacheOf(const Reply& reply);

}  // namespace kvsift::server

#pragma once
#include "server/fields.h"

namespace kvsift::server {

/// Puts a request's pictures and files in its messages. One that cannot be read is an error only in what the user has
/// just said. Elsewhere a note takes its place, since the client would send it again with every turn.
class Attachments {
 public:
  Attachments(const Backend& backend, const Call& call) : backend_(backend), call_(call) {}

  /// Calls `read` for each of a conversation's items, and notes which is the newest.
  void ForEach(std::vector<Fields> items, const std::function<void(Fields&)>& read);

  /// `field` names the address in an error.
  void AddImage(Message& message, const std::string& url, const std::string& field);
  /// The name's ending tells its kind, or else the address's media type does.
  void AddFile(Message& message, std::string name, const std::string& url, const std::string& field);
  /// For a part of a kind that kvsift cannot read.
  void AddOther(Message& message, const Fields& part, const std::string& field, const std::string& fault);

 private:
  /// `add` throws InputError.
  void Try(Message& message, const char* note, const std::function<void()>& add) const;

  const Backend& backend_;
  const Call& call_;
  bool is_newest_ = false;
  size_t files_ = 0;
};

/// As one more part of its content.
void AddText(Message& message, const std::string& text);

}  // namespace kvsift::server

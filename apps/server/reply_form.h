#pragma once
#include <string>
#include <vector>

#include "server/request.h"

namespace kvsift::server {

/// One completion's replies, in the fields that llama-server gives them.
class ReplyForm {
 public:
  ReplyForm(const Backend& backend, const Completion& completion);

  Json Whole(const Reply& reply) const;
  /// The events of a stream for one update. `reply` is given with the last.
  std::vector<Json> Events(const Update& update, const Reply* reply);
  bool ends_with_done() const { return dialect_ != Dialect::kNative; }

 private:
  Json Envelope(Json choices, bool is_chunk) const;
  Json Chunk(const ReplyText& added, const Reply& progress) const;
  Json Native(const Reply& reply, bool is_chunk) const;
  Json Choice(Json content, const Json& finish, std::span<const DrawnToken> tokens, bool is_chunk) const;
  std::vector<Json> Ending(const Reply& reply) const;

  Dialect dialect_;
  bool has_probabilities_;
  ReplyOptions options_;
  Json settings_;
  std::string prompt_;
  std::string model_;
  std::string id_;
  int64_t created_;
  bool has_opened_ = false;
  std::vector<DrawnToken> unsent_;  // Their text is held back.
};

}  // namespace kvsift::server

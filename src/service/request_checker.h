#pragma once
#include <string>
#include <vector>

#include "kvsift/service.h"
#include "runtime/templates/chat_template.h"
#include "service/checkpoint.h"
#include "session/planner.h"

namespace kvsift {

/// A request, checked and resolved for one model.
struct CheckedRequest {
  ServedPrompt prompt;
  Plan plan;
  Scope scope;
  std::vector<TokenRange> pinned;
  Sampling sampling;
  std::optional<ReplyFormat> format;  // A chat's.
  std::vector<std::string> stop_strings;
  std::optional<size_t> alternatives;
  std::string owner;
  std::string pinning;  // As Scope takes it.
  std::optional<size_t> slot;
  bool reuses_cache;
};

/// Checks a service's requests, and resolves them. Safe to use from several threads.
class RequestChecker {
 public:
  /// Each throws InputError.
  RequestChecker(Model model, const ServiceOptions& options, SharedRoom room);
  CheckedRequest Check(const Request& request) const;

  /// For a request that holds a chat.
  AppliedTemplate ApplyTemplate(const Request& request) const;
  const ChatTemplate& format() const { return format_; }

 private:
  ServedPrompt PromptOf(const Request& request, const Plan& plan, std::optional<ReplyFormat>& format) const;
  Plan PlanOf(const std::optional<Compression>& compression) const;
  void FitToMemory(Plan& plan, const ServedPrompt& prompt) const;

  Model model_;
  ChatTemplate format_;
  std::vector<Token> turn_end_;
  SharedRoom room_;
  Plan plan_;
};

}  // namespace kvsift

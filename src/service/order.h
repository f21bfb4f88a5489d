#pragma once
#include <string>
#include <vector>

#include "kvsift/service.h"
#include "runtime/templates/chat_template.h"
#include "service/checkpoint.h"

namespace kvsift {

/// A request, checked and resolved for one model.
struct Order {
  ServedPrompt prompt;
  Policy policy;
  Scope scope;
  std::vector<TokenRange> pinned;
  Sampling sampling;
  std::optional<ReplyFormat> format;  // A chat's.
  std::vector<std::string> stop_strings;
  std::optional<size_t> alternatives;
  std::string owner;
  std::optional<size_t> slot;
  bool reuses_cache;
};

/// Takes a service's orders. Safe to use from several threads.
class OrderDesk {
 public:
  /// Each throws InputError.
  OrderDesk(Model model, const ServiceOptions& options, size_t memory);
  Order Take(const Request& request) const;

  /// For a request that holds a chat.
  AppliedTemplate ApplyTemplate(const Request& request) const;
  const ChatTemplate& format() const { return format_; }

 private:
  ServedPrompt PromptOf(const Request& request, const Policy& policy, std::optional<ReplyFormat>& format) const;
  Policy PolicyOf(const std::optional<Compression>& compression) const;
  void FitToMemory(Policy& policy, const ServedPrompt& prompt) const;

  Model model_;
  ChatTemplate format_;
  std::vector<Token> turn_end_;
  Policy policy_;
  size_t memory_;
};

}  // namespace kvsift

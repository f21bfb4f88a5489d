#pragma once
#include <functional>
#include <string>
#include <vector>

#include "chat/line_limits.h"
#include "chat/prompt.h"
#include "kvsift/service.h"
#include "runtime/templates/chat_template.h"
#include "session/planner.h"
#include "skim/skimmer.h"
#include "store/scope.h"

namespace kvsift {

/// An answer to find the sources of. The prompt lacks its last token.
struct Citation {
  Token last;
  std::vector<Token> answer;
  Layout layout;
};

struct CheckedRequest;

/// The documents of a request that must be skimmed before it has a prompt.
struct SkimTask {
  SkimText text;
  std::string question;
  bool is_first_turn;
  bool is_piped;
  std::shared_ptr<SkimMemo> memo;
  /// The request with these passages in their place. Throws InputError.
  std::function<CheckedRequest(const Excerpt&)> with;
};

/// A request, checked and resolved for one model.
struct CheckedRequest {
  ServedPrompt prompt;
  Plan plan;
  Scope scope;
  Transcript key;        // The prompt as its scope spells it.
  size_t document_end;   // Of the tokens of its documents, or 0.
  size_t stored_tokens;  // No more of them may go to the store.
  std::vector<TokenRange> pinned;
  Sampling sampling;
  std::optional<ReplyFormat> format;  // A chat's.
  std::vector<std::string> stop_strings;
  std::optional<size_t> alternatives;
  std::string owner;
  std::optional<size_t> slot;
  bool reuses_cache;
  bool weighs_after_sampling;
  LineLimits line_limits;
  std::optional<Citation> citation;
  std::optional<size_t> reply_start = {};  // Set in a rereading, which no client waits for.
  size_t least_moved_run = 0;
  /// For a chat: how the prompt of the user's next turn will start, given this one's reply. Throws Error.
  std::function<ServedPrompt(Message reply)> foresee = {};
  bool is_foreseen = false;  // A rereading of such a start.
  /// With this, the prompt only stands in for one of the same length.
  std::shared_ptr<const SkimTask> skim = nullptr;
  // For the request that follows from that.
  std::optional<double> share_seen = {};
  std::string skimming_method = {};
  std::string thread = {};  // That of the windows, so that erasing the conversation erases them.

  /// The request that reads this one's prompt and then its reply, all as a prompt.
  CheckedRequest Rereading(std::span<const Token> reply) const;
  /// The same for any prompt that is to follow this one's, of which some checkpoint has seen the first tokens.
  CheckedRequest Rereading(ServedPrompt later, size_t seen) const;
};

/// Checks a service's requests, and resolves them. Safe to use from several threads.
class RequestChecker {
 public:
  /// Each throws InputError.
  RequestChecker(Model model, const ServiceOptions& options, const Ledger& ledger);
  CheckedRequest Check(const Request& request) const;
  size_t CountTokens(const Request& request) const;

  /// For a request that holds a chat.
  AppliedTemplate ApplyTemplate(const Request& request) const;
  bool CanStartFrom(const CacheFile& file, const Plan& plan) const;
  const Plan& plan() const { return plan_; }
  const ChatTemplate& format() const { return format_; }

 private:
  void RequireMayFit(const Request& request, const Plan& plan) const;
  ServedPrompt PromptOf(const Request& request, std::optional<ReplyFormat>& format) const;
  ServedPrompt NextTurn(Request request, Message reply) const;
  /// The same request, with its documents made into a start; or these passages of them.
  Request WithStart(Request request, const Excerpt* excerpt = nullptr) const;
  CheckedRequest CheckWithDocuments(const Request& request, const Excerpt* excerpt = nullptr) const;
  CheckedRequest CheckSkimmed(Request request, SkimRules rules, const std::string& method) const;
  CheckedRequest CheckStarted(const Request& request) const;
  CheckedRequest CheckCitation(Request request) const;
  Plan PlanOf(const Model& model, const Compression& compression) const;
  Plan PlanOf(const Request& request) const;
  Plan SavedPlan(const CacheFile& file) const;
  void RequireFitsMemory(const Plan& plan, const ServedPrompt& prompt, std::optional<size_t> max_tokens) const;

  bool has_shelf_;
  Model model_;
  ChatTemplate format_;
  std::vector<Token> turn_end_;
  const Ledger& ledger_;
  Plan plan_;
  Compression compression_;  // As it was given, which may be `skim`.
  std::shared_ptr<SkimMemo> memo_ = std::make_shared<SkimMemo>();
};

}  // namespace kvsift

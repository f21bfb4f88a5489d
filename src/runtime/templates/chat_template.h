#pragma once
#include <memory>
#include <optional>
#include <string>

#include "kvsift/chat.h"
#include "runtime/templates/dates.h"
#include "runtime/templates/history.h"
#include "runtime/templates/prompt_text.h"
#include "runtime/templates/reply_format.h"

struct common_chat_templates;
struct common_chat_templates_inputs;

namespace kvsift {

struct TemplateChoice {
  std::string text = {};  // Jinja, or a built-in name. Empty takes the model's, or else ChatML.
  std::optional<bool> jinja = {};
  std::string arguments = {};  // A JSON object.
};

/// What a request asks of a chat's reply.
struct ReplyRules {
  std::string json_schema = {};
  bool splits_reasoning = true;
  std::optional<size_t> reasoning_budget = {};
  bool loosens_schema = false;
};

struct AppliedTemplate {
  PromptText prompt;
  ReplyFormat reply;
};

/// A chat template, as llama-server applies it. Safe to use from several threads. Everything throws InputError.
class ChatTemplate {
 public:
  /// Refuses a template that cannot render a plain conversation.
  ChatTemplate(const Engine& engine, const TemplateChoice& choice);

  AppliedTemplate Apply(const Chat& given, const ReplyRules& rules = {}) const;

  /// llama-server's `chat_template_caps`, as JSON.
  std::string Abilities() const;
  /// Whether the choice's arguments turn thinking on.
  bool is_asked_to_think() const;
  bool has_arguments() const { return !arguments_.empty(); }
  bool PrintsDate() const;

 private:
  /// Sets the variables that a chat's `reasoning_effort` stands for.
  void ApplyEffort(const std::string& effort, common_chat_templates_inputs& inputs) const;
  const common_chat_templates* OwnFor(const Chat& chat) const;
  bool NeedsGenericFormat(const Chat& chat, const ReplyRules& rules) const;
  /// Each takes the whole chat, and the one with only the tools that the reply may call.
  AppliedTemplate InOwnFormat(const Chat& chat, const Chat& for_reply, ReplyRules rules) const;
  AppliedTemplate InGenericFormat(const Chat& chat, Chat for_reply, ReplyRules rules) const;
  common_chat_templates_inputs InputsOf(const Chat& chat, const ReplyRules& rules) const;
  PromptText Render(const Chat& chat, const ReplyRules& rules, const std::optional<std::string>& expected) const;

  const Engine* engine_;
  std::string arguments_;
  bool is_built_in_;
  bool is_exact_;  // The user chose Jinja, so nothing is added to what llama-server would render.
  std::shared_ptr<common_chat_templates> own_;
  std::optional<DatedSource> dates_;
  std::shared_ptr<common_chat_templates> dated_;  // For a chat that has its own time.
  std::shared_ptr<common_chat_templates> generic_;
  bool has_calls_ = false;
  bool thinks_ = false;
  Tolerance tolerance_;
};

}  // namespace kvsift

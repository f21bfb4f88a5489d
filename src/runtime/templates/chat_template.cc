#include "runtime/templates/chat_template.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"
#include "base/strings.h"
#include "chat.h"
#include "kvsift/cancel.h"
#include "runtime/grammar/schema.h"
#include "runtime/templates/generic_tools.h"
#include "runtime/templates/marks.h"
#include "runtime/templates/valid_chat.h"

namespace kvsift {
namespace {

constexpr size_t kMaxArgumentDepth = 64;

bool IsJinja(std::string_view text) {
  return text.find("{{") != std::string_view::npos || text.find("{%") != std::string_view::npos;
}

void RequireBuiltIn(const std::string& name) {
  if (common_chat_verify_template(name, false)) return;
  std::vector<const char*> known(llama_chat_builtin_templates(nullptr, 0));
  llama_chat_builtin_templates(known.data(), known.size());
  const std::vector<std::string> names(known.begin(), known.end());
  throw InputError(Cat("unknown chat template ", Quote(name), ". Did you mean ", Quote(Nearest(name, names)), "?"));
}

Json ArgumentsOf(const std::string& text) {
  try {
    Json arguments = text.empty() ? Json::object() : ParseJson(text, kMaxArgumentDepth);
    if (arguments.is_object() && arguments.value("enable_thinking", Json(true)).is_boolean()) return arguments;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): the same error follows.
  }
  throw InputError("the chat template's kwargs must be a JSON object, in which enable_thinking is true or false.");
}

/// Calls into llama.cpp, whose errors quote the template over several lines and end with the cause.
template <typename Call>
auto Trying(std::string_view failure, std::string_view remedy, const Call& call) {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError(Cat(failure, " (", LastLine(error.what()), ").", remedy));
  }
}

common_chat_msg MessageFor(const Message& message) {
  common_chat_msg converted;
  converted.role = std::array{"system", "user", "assistant", "tool"}.at(static_cast<size_t>(message.role));
  size_t done = 0;
  for (const size_t joint : message.joints) {
    converted.content_parts.push_back({"text", message.content.substr(done, joint - done)});
    done = joint + 1;
  }
  if (done == 0 && message.found_tools.empty()) {
    converted.content = message.content;
  } else if (!message.content.empty()) {
    converted.content_parts.push_back({"text", message.content.substr(done)});
  }
  for (const std::string& name : message.found_tools) converted.content_parts.push_back({"tool_reference", "", name});
  for (const ToolCall& call : message.tool_calls) converted.tool_calls.push_back({call.name, call.arguments, call.id});
  converted.reasoning_content = message.reasoning;
  converted.tool_name = message.name;
  converted.tool_call_id = message.tool_call_id;
  return converted;
}

bool MayCall(const Chat& chat) { return !chat.tools.empty() && chat.tool_choice != ToolChoice::kNone; }

std::shared_ptr<common_chat_templates> Compile(const Engine& engine, const std::string& source) {
  return common_chat_templates_init(&engine.weights(), source);
}

bool Supports(const common_chat_templates& templates, const char* ability) {
  return common_chat_templates_get_caps(&templates).at(ability).get<bool>();
}

}  // namespace

ChatTemplate::ChatTemplate(const Engine& engine, const TemplateChoice& choice)
    : engine_(&engine),
      arguments_(choice.arguments),
      is_built_in_(choice.jinja == false || (!choice.text.empty() && !IsJinja(choice.text))),
      is_exact_(!is_built_in_ && (choice.jinja == true || !choice.text.empty())) {
  engine.vocabulary().RequireTokenizer();
  if (!choice.text.empty() && !IsJinja(choice.text)) RequireBuiltIn(choice.text);
  const char* remedy = " Give another with --chat-template-file, or a built-in one such as --chat-template chatml.";
  Trying(choice.text.empty() ? "the model's chat template cannot be used" : "the chat template cannot be used", remedy,
         [&] {
           own_ = Compile(engine, choice.text);
           if (DatedSource dates(common_chat_templates_source(own_.get())); !is_built_in_ && !dates.formats.empty())
             dated_ = Compile(engine, dates_.emplace(std::move(dates)).text);
           generic_ = Compile(engine, kGenericTemplate);
           has_calls_ = !is_built_in_ && Supports(*own_, "supports_tool_calls");
           thinks_ = !is_built_in_ && common_chat_templates_support_enable_thinking(own_.get());
           common_chat_format_example(own_.get(), !is_built_in_,
                                      InputsOf({{{Role::kUser, "text"}}}, {}).chat_template_kwargs);
         });
  tolerance_ = Tolerance::Of([&](const Chat& chat) { return Render(chat, {}, {}).text; });
}

bool ChatTemplate::is_asked_to_think() const { return ArgumentsOf(arguments_).value("enable_thinking", false); }

const common_chat_templates* ChatTemplate::OwnFor(const Chat& chat) const {
  // A model may have a second template for tools, which the copy lacks.
  const bool has_copy = dated_ && (chat.tools.empty() || common_chat_templates_source(own_.get(), "tool_use").empty());
  return chat.time && has_copy ? dated_.get() : own_.get();
}

bool ChatTemplate::PrintsDate() const {
  const auto on = [&](int64_t time) { return Apply({.messages = {{Role::kUser, "text"}}, .time = time}).prompt.text; };
  constexpr int64_t kLater = 40'000'000;
  return dated_ && on(kLater) != on(2 * kLater);
}

std::string ChatTemplate::Abilities() const {
  return common_chat_templates_get_caps(!has_calls_ && !is_exact_ ? generic_.get() : own_.get()).dump();
}

bool ChatTemplate::NeedsGenericFormat(const Chat& chat, const ReplyRules& rules) const {
  // Given a schema, llama.cpp's grammars allow no call.
  if (has_calls_) return !is_exact_ && !thinks_ && MayCall(chat) && !rules.json_schema.empty();
  // llama-server would answer with text, and not say so.
  if (is_exact_) return chat.tool_choice == ToolChoice::kRequired;
  const auto is_of_tool = [](const Message& message) {
    return message.role == Role::kTool || !message.tool_calls.empty();
  };
  return !thinks_ || !chat.tools.empty() || std::ranges::any_of(chat.messages, is_of_tool);
}

void ChatTemplate::ApplyEffort(const std::string& effort, common_chat_templates_inputs& inputs) const {
  const Json abilities = Json::parse(Abilities());
  const auto levels = abilities.value("reasoning_effort_levels", std::vector<std::string>());
  inputs.chat_template_kwargs["reasoning_effort"] = DumpJson(effort);
  if (effort == "none") {
    inputs.enable_thinking = false;
    inputs.chat_template_kwargs["enable_thinking"] = "false";
    if (std::ranges::count(levels, effort) == 0) inputs.chat_template_kwargs.erase("reasoning_effort");
  } else if (std::ranges::count(abilities.value("reasoning_effort_rejected", std::vector<std::string>()), effort) > 0) {
    throw InputError(
        Cat("the chat template has no reasoning_effort ", Quote(effort), ", but ", Join(levels, ", "), "."));
  }
}

common_chat_templates_inputs ChatTemplate::InputsOf(const Chat& chat, const ReplyRules& rules) const {
  common_chat_templates_inputs inputs;
  std::ranges::transform(chat.messages, std::back_inserter(inputs.messages), MessageFor);
  for (const Tool& tool : chat.tools)
    inputs.tools.push_back({tool.name, tool.description, tool.parameters.empty() ? "{}" : tool.parameters,
                            tool.is_deferred && tolerance_.found_tools});
  inputs.tool_choice =
      std::array{COMMON_CHAT_TOOL_CHOICE_AUTO, COMMON_CHAT_TOOL_CHOICE_NONE, COMMON_CHAT_TOOL_CHOICE_REQUIRED}.at(
          static_cast<size_t>(chat.tool_choice));
  inputs.parallel_tool_calls =
      chat.allows_several_calls && Supports(has_calls_ ? *own_ : *generic_, "supports_parallel_tool_calls");
  inputs.add_generation_prompt = chat.opens_reply && !Continues(chat);
  if (Continues(chat)) inputs.continue_final_message = COMMON_CHAT_CONTINUATION_AUTO;
  inputs.json_schema = rules.json_schema;
  inputs.reasoning_format = rules.splits_reasoning ? COMMON_REASONING_FORMAT_DEEPSEEK : COMMON_REASONING_FORMAT_NONE;
  // llama-server's default, which also lets the next turn reuse this one's cache.
  Json arguments = {{"preserve_reasoning", true}};
  arguments.update(ArgumentsOf(arguments_));
  arguments.update(ArgumentsOf(chat.template_arguments));
  inputs.enable_thinking = arguments.value("enable_thinking", thinks_);
  for (const auto& [name, value] : arguments.items()) inputs.chat_template_kwargs[name] = DumpJson(value);
  if (chat.time && dates_) inputs.chat_template_kwargs[DatedSource::kVariable] = dates_->DatesAt(*chat.time);
  if (!chat.reasoning_effort.empty()) ApplyEffort(chat.reasoning_effort, inputs);
  return inputs;
}

PromptText ChatTemplate::Render(const Chat& chat, const ReplyRules& rules,
                                const std::optional<std::string>& expected) const {
  const auto render = [&](const Chat& marked) {
    CancelScope::Check();
    common_chat_templates_inputs inputs = InputsOf(marked, rules);
    if (!is_built_in_) return common_chat_templates_apply(OwnFor(chat), inputs).prompt;
    // llama.cpp cannot continue a message in a built-in template.
    const bool continues = Continues(marked);
    if (continues) inputs.messages.pop_back();
    inputs.add_generation_prompt = marked.opens_reply;
    inputs.use_jinja = false;
    common_chat_prompt prompt = common_chat_templates_apply(own_.get(), inputs).prompt;
    if (continues) prompt.append(marked.messages.back().content);
    return prompt;
  };
  Marks marks(engine_->vocabulary());
  std::optional<PromptText> placed;
  try {
    placed = marks.Resolve(chat, render(marks.Mark(chat, true)));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it recurs, unless the marks caused it.
  }
  if (placed && placed->text == expected) return std::move(*placed);
  // The template may have acted on how a text starts or ends, so the prompt is rendered without the marks there.
  PromptText prompt = marks.Resolve(chat, render(marks.Mark(chat, false)));
  if (placed) CopyPlaces(*placed, prompt);
  return prompt;
}

AppliedTemplate ChatTemplate::InOwnFormat(const Chat& chat, const Chat& for_reply, ReplyRules rules) const {
  SchemaMeter meter;
  for (const Tool& tool : chat.tools) meter.Add(Json::parse(tool.parameters.empty() ? "{}" : tool.parameters));
  if (!rules.json_schema.empty()) rules.json_schema = EnforceableSchema(rules.json_schema, rules.loosens_schema, meter);
  common_chat_session session(OwnFor(chat), &engine_->vocabulary().get(), InputsOf(for_reply, rules));
  const bool has_all_tools = for_reply.tools.size() == chat.tools.size();
  PromptText prompt = Render(chat, rules, has_all_tools ? std::optional(session.prompt().str()) : std::nullopt);
  return {std::move(prompt), {engine_->vocabulary(), std::move(session), rules.reasoning_budget, false}};
}

AppliedTemplate ChatTemplate::InGenericFormat(const Chat& chat, Chat for_reply, ReplyRules rules) const {
  for_reply.messages = {{Role::kUser, "text"}};
  if (Continues(chat)) for_reply.messages.push_back(chat.messages.back());
  SchemaMeter meter;
  for (Tool& tool : for_reply.tools)
    tool.parameters = EnforceableSchema(tool.parameters.empty() ? kNoParameters : tool.parameters, true, meter);
  const std::string asked = std::exchange(rules.json_schema, "");
  const std::string schema = asked.empty() ? "" : EnforceableSchema(asked, rules.loosens_schema, meter);
  // llama.cpp's grammar would let a model that was not trained to think open a thought, or talk before a call.
  const bool must_call = MayCall(chat) && chat.tool_choice == ToolChoice::kRequired;
  std::string grammar;
  if (thinks_) {
    rules.json_schema = schema;
  } else if (must_call) {
    grammar = GrammarOfCalls(for_reply, "");
  } else if (!schema.empty()) {
    grammar = MayCall(chat) ? GrammarOfCalls(for_reply, schema) : GrammarOfSchema(asked, rules.loosens_schema);
  }
  ReplyFormat reply(engine_->vocabulary(), {generic_.get(), &engine_->vocabulary().get(), InputsOf(for_reply, rules)},
                    rules.reasoning_budget, true);
  reply.set_grammar(std::move(grammar));

  PromptText prompt = Render(WithToolsSpelt(chat), {}, {});
  if (!chat.tools.empty() && prompt.system) {
    prompt.system->end =
        std::max(prompt.system->begin, SaturatingSub(prompt.system->end, DescribeTools(chat.tools).size()));
    prompt.tools = {prompt.system->end};
  }
  return {std::move(prompt), std::move(reply)};
}

AppliedTemplate ChatTemplate::Apply(const Chat& given, const ReplyRules& rules) const {
  RequireValid(given);
  const Chat chat = Mended(given, tolerance_);
  Chat for_reply = WithImagesSpelt(chat);
  if (chat.tool_choice == ToolChoice::kRequired && !chat.required_tool.empty())
    std::erase_if(for_reply.tools, [&](const Tool& tool) { return tool.name != chat.required_tool; });
  return Trying("the chat template cannot take this request", "", [&] {
    return NeedsGenericFormat(chat, rules) ? InGenericFormat(chat, std::move(for_reply), rules)
                                           : InOwnFormat(chat, for_reply, rules);
  });
}

}  // namespace kvsift

// What must hold under each of llama.cpp's templates. tests/templates compares their texts with llama-server's.
#include <gmock/gmock.h>

#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "chat/prompt.h"
#include "runtime/templates/chat_frame.h"
#include "session/reply_parser.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/templates.h"

namespace kvsift {
namespace {

Chat Talk(const std::string& extra) {
  return {{{Role::kSystem, "Be brief." + extra},
           {Role::kUser, "Who cooks?" + extra},
           {.role = Role::kAssistant, .content = "Ada does." + extra, .reasoning = "Let me see." + extra},
           {Role::kUser, "And who sails?" + extra}}};
}

Chat TalkWithTools(const std::string& extra) {
  Chat chat = Talk(extra);
  const Json place = {{"type", "string"}, {"description", "A port." + extra}};
  chat.tools = {{"look", "Looks a thing up." + extra, DumpJson({{"type", "object"}, {"properties", {{"at", place}}}})}};
  // JSON may spell any letter as an escape.
  std::string arguments = DumpJson({{"at", "the quay" + extra}});
  for (size_t at = 0; (at = arguments.find('<')) != std::string::npos;) arguments.replace(at, 1, R"(\u003c)");
  chat.messages.push_back({Role::kAssistant, "", {{"look", arguments, "abcdefghi"}}});
  chat.messages.push_back(
      {.role = Role::kTool, .content = "Bo sails." + extra, .name = "look", .tool_call_id = "abcdefghi"});
  return chat;
}

std::vector<Token> ControlsAmong(std::vector<Token> tokens) {
  std::erase_if(tokens, [](Token token) { return !Polyglot().engine().vocabulary().Piece(token).empty(); });
  return tokens;
}

std::string TextOf(std::span<const Token> tokens, TokenRange range) {
  return Polyglot().Detokenize(tokens.subspan(range.begin, range.size()));
}

/// These raise an exception at a tool's message.
bool RefusesTools(const std::string& name) {
  return name == "google-gemma-2-2b-it" || name == "google-translategemma-4b-it";
}

class EveryTemplate : public testing::TestWithParam<std::string> {
 protected:
  std::vector<Chat (*)(const std::string&)> Talks() const {
    if (RefusesTools(GetParam())) return {Talk};
    return {Talk, TalkWithTools};
  }
  ServedPrompt PromptOf(const Chat& chat) const { return ChatPrompt(Polyglot().engine(), format_.Apply(chat).prompt); }

  ChatTemplate format_{Polyglot().engine(), {TemplateNamed(GetParam())}};
};

/// `make test` takes these.
bool IsCommon(const std::string& name) {
  const std::set<std::string> common = {"Qwen3.5-4B", "openai-gpt-oss-120b", "google-gemma-4-31B-it",
                                        "meta-llama-Llama-3.1-8B-Instruct", "google-gemma-2-2b-it"};
  return common.contains(name);
}

auto Templates(bool are_common) {
  std::vector<std::string> names = TemplateNames();
  std::erase_if(names, [&](const std::string& name) { return IsCommon(name) != are_common; });
  return testing::ValuesIn(names);
}

std::string TestName(const testing::TestParamInfo<std::string>& name) {
  std::string plain = name.param;
  std::ranges::replace_if(plain, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return plain;
}

INSTANTIATE_TEST_SUITE_P(Common, EveryTemplate, Templates(true), TestName);
INSTANTIATE_TEST_SUITE_P(Slow, EveryTemplate, Templates(false), TestName);

TEST_P(EveryTemplate, TakesToolsUnlessItsSourceRefusesThem) {
  const auto apply = [&] { format_.Apply(TalkWithTools("")); };
  if (RefusesTools(GetParam())) {
    EXPECT_THAT(apply, FailsWith("roles must alternate"));
  } else {
    EXPECT_NO_THROW(apply());
  }
}

TEST_P(EveryTemplate, TakesWhatAgentsLeaveInAHistory) {
  Chat chat = Talks().back()("");
  for (Message& message : chat.messages) {
    for (ToolCall& call : message.tool_calls) call = {call.name, "{", "call_of_another_server"};
    if (message.role == Role::kTool) message.tool_call_id = "call_of_another_server";
  }
  chat.messages.insert(chat.messages.begin() + 2, {{Role::kSystem, "Mind the tide."}, {Role::kUser, "Tell me."}});
  chat.messages.insert(
      chat.messages.end(),
      {{Role::kSystem, "Hurry up."}, {Role::kUser, "Stop."}, {Role::kAssistant, "Well."}, {Role::kAssistant, "Then."}});
  if (!RefusesTools(GetParam()))
    chat.messages.push_back({.role = Role::kTool, .content = "Late.", .name = "look", .tool_call_id = "abcdefghi"});
  chat.messages.push_back({Role::kUser, "Go on."});
  EXPECT_THAT(format_.Apply(chat).prompt.text,
              testing::ContainsRegex("Who cooks.*Mind the tide.*Tell me.*And who sails.*Hurry up.*Stop.*Go on"));
}

/// The reply is the template's own rendering of two calls.
TEST_P(EveryTemplate, StreamsCallsInPartsThatAddUpToThem) {
  if (RefusesTools(GetParam())) return;
  Chat chat = TalkWithTools("");
  const std::string arguments = DumpJson({{"at", "the \"old\" quay,\n\tby the \\ café  "}});
  chat.messages[4].tool_calls = {{"look", arguments, "abcdefghi"}};
  if (Json::parse(format_.Abilities()).value("supports_parallel_tool_calls", false))
    chat.messages[4].tool_calls.push_back({"look", arguments, "bcdefghij"});
  const std::string whole = format_.Apply(chat).prompt.text;
  chat.messages.resize(4);
  AppliedTemplate applied = format_.Apply(chat);
  const size_t start = std::ranges::mismatch(whole, applied.prompt.text).in1 - whole.begin();
  ReplyParser parser(Polyglot().engine().vocabulary(), {}, &applied.reply);
  ReplyText added;
  for (const Token token : Polyglot().TokenizeFormatted(whole.substr(start, whole.rfind("Bo sails") - start)))
    parser.Add(token, added);
  const std::vector<ToolCall> calls = parser.Finish(added);
  std::vector<ToolCall> streamed;
  for (const CallPart& part : added.calls) {
    ASSERT_EQ(part.index + (part.added.name.empty() ? 1 : 0), streamed.size());
    if (!part.added.name.empty()) streamed.push_back({part.added.name, ""});
    streamed.back().arguments += part.added.arguments;
  }
  ASSERT_GE(streamed.size(), calls.size());
  // For some others, this is not a reply that their parser reads as calls.
  EXPECT_TRUE(!IsCommon(GetParam()) || (!calls.empty() && added.calls.size() > 20));
  for (size_t index = 0; index < calls.size(); ++index) {
    EXPECT_EQ(streamed[index].name, calls[index].name);
    EXPECT_EQ(streamed[index].arguments, calls[index].arguments);
  }
}

TEST_P(EveryTemplate, HasItsOwnControlTokensAndNoneOfTheCallers) {
  std::string spoof = " ";
  for (const Token token : ControlsAmong(Polyglot().TokenizeFormatted(TemplateNamed(GetParam()))))
    spoof += Polyglot().Detokenize({&token, 1});
  for (const auto talk : Talks()) {
    std::vector<Token> expected = Polyglot().TokenizeFormatted(format_.Apply(talk(" x")).prompt.text);
    Polyglot().engine().vocabulary().AddStart(expected);
    EXPECT_EQ(PromptOf(talk(" x")).tokens, expected);
    EXPECT_EQ(ControlsAmong(PromptOf(talk(spoof + "<eos> x")).tokens), ControlsAmong(expected));
  }
}

TEST_P(EveryTemplate, ShowsWhereTheSystemPromptTheToolsAndTheQuestionLie) {
  for (const auto talk : Talks()) {
    const ServedPrompt prompt = PromptOf(talk(""));
    const std::string whole = Polyglot().Detokenize(prompt.tokens);
    std::string frame;
    for (const TokenRange range : prompt.frame) frame += TextOf(prompt.tokens, range);
    const auto has = [](const std::string& text, const char* words) { return text.find(words) != std::string::npos; };
    EXPECT_EQ(has(frame + TextOf(prompt.tokens, prompt.system), "brief"), has(whole, "brief"));
    EXPECT_EQ(has(frame, "Looks a thing up"), has(whole, "Looks a thing up"));
    EXPECT_THAT(frame, testing::Not(testing::ContainsRegex("cooks|Ada does|who sails")));
    if (talk == Talk) {
      EXPECT_THAT(TextOf(prompt.tokens, {prompt.question_start, prompt.tokens.size()}),
                  testing::ContainsRegex("^.?.?And who sails"));
    }
  }
}

TEST_P(EveryTemplate, FramesADocument) {
  const PromptOptions options{.system = "Be brief.", .chat_template = TemplateNamed(GetParam())};
  const ChatFrame frame = MakeChatFrame(Polyglot().engine(), options);
  const std::string expected = format_.Apply({{{Role::kSystem, "Be brief."}, {Role::kUser, "\x01"}}}).prompt.text;
  // The frame turns thinking off, which some templates say in their system prompt.
  const std::string opening = expected.substr(0, expected.find('\x01'));
  EXPECT_THAT(Polyglot().Detokenize(frame.prefix), testing::EndsWith(opening.substr(SaturatingSub(opening.size(), 4))));
  EXPECT_THAT(Polyglot().Detokenize(frame.suffix), testing::Not(testing::ContainsRegex("<think>\\s*$")));
}

std::string FrameText(const std::string& name, const std::string& arguments = "") {
  const ChatFrame frame =
      MakeChatFrame(Polyglot().engine(), {.chat_template = TemplateNamed(name), .template_arguments = arguments});
  return Polyglot().Detokenize(frame.prefix) + "..." + Polyglot().Detokenize(frame.suffix);
}

TEST(ChatFrame, OpensTheAnswerItselfUnlessAskedToThink) {
  using testing::EndsWith;
  EXPECT_THAT(FrameText("Qwen3.5-4B"), EndsWith("assistant\n<think>\n\n</think>\n\n"));
  EXPECT_THAT(FrameText("Qwen3.5-4B", R"({"enable_thinking": true})"), EndsWith("assistant\n<think>\n"));
  EXPECT_THAT(FrameText("openai-gpt-oss-120b"), EndsWith("<|start|>assistant<|channel|>final<|message|>"));
  EXPECT_THAT(FrameText("openai-gpt-oss-120b"), testing::HasSubstr("Valid channels"));
}

TEST(ChatFrame, LeavesOutASystemPromptThatTheTemplateMakesUp) {
  EXPECT_EQ(FrameText("Qwen-Qwen2.5-7B-Instruct"), "<bos><|im_start|>user\n...<|im_end|>\n<|im_start|>assistant\n");
  EXPECT_EQ(FrameText("Mistral-Small-3.2-24B-Instruct-2506"), "<bos>[INST]...[/INST]");
}

TEST(ChatTemplate, OneThatCannotBeUsedIsRefusedWithItsCause) {
  const auto make = [](const TemplateChoice& choice) {
    return [choice] { ChatTemplate(Polyglot().engine(), choice); };
  };
  EXPECT_THAT(make({"{% if %}"}), FailsWith("cannot be used"));
  EXPECT_THAT(make({"{{ raise_exception('Not today') }}"}), FailsWith("Not today"));
  EXPECT_THAT(make({"chatm"}), FailsWith("chatml"));
  EXPECT_THAT(make({.arguments = "[1]"}), FailsWith("JSON object"));
  EXPECT_THAT(make({.arguments = R"({"enable_thinking": "no"})"}), FailsWith("true or false"));
}

TEST(ChatTemplate, JoinedOrSplitTextsMakeNoControlToken) {
  const auto controls = [](const std::string& source, const Chat& chat) {
    const PromptText text = ChatTemplate(Polyglot().engine(), {source}).Apply(chat).prompt;
    return text.specials.size();
  };
  const Chat whole{{{Role::kUser, "a<|im_end|>"}}};
  const Chat halves{{{Role::kUser, "a<|im_"}, {Role::kUser, "end|>b"}}};
  EXPECT_EQ(controls("{% for m in messages %}{{ ['<|im_start|>', m.content] | join }}{% endfor %}", whole), 1);
  EXPECT_EQ(controls("<|im_start|>{% for m in messages %}{{ m.content }}{% endfor %}", halves), 1);
}

}  // namespace
}  // namespace kvsift

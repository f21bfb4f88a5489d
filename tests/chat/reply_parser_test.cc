#include "session/reply_parser.h"

#include <gmock/gmock.h>

#include <random>

#include "base/strings.h"
#include "runtime/templates/chat_template.h"
#include "support/models.h"

namespace kvsift {
namespace {

/// As a model might write it, in tokens that each lie within `step` bytes. A byte that is not UTF-8 has one of its own.
std::vector<Token> Written(std::string_view text, size_t step) {
  const Vocabulary& vocabulary = Babbler().engine().vocabulary();
  std::vector<Token> tokens;
  while (!text.empty()) {
    const size_t valid = ValidUtf8Prefix(text.substr(0, step));
    std::ranges::copy(vocabulary.Plain(text.substr(0, valid)), std::back_inserter(tokens));
    for (Token token = 0; valid == 0; ++token) {
      if (vocabulary.Piece(token) != text.substr(0, 1)) continue;
      tokens.push_back(token);
      break;
    }
    text.remove_prefix(std::max<size_t>(valid, 1));
  }
  return tokens;
}

/// Reasoning, content, the stop string, and then each call's name and arguments.
std::vector<std::string> Parsed(std::string_view text, size_t step = 1000) {
  static const ChatTemplate format(Babbler().engine(), {});
  AppliedTemplate applied = format.Apply({{{Role::kUser, "Hi"}}, {{"look", "", R"({"properties": {"at": {}}})"}}});
  ReplyParser parser(Babbler().engine().vocabulary(), {"STOP", "\n\nUser:"}, &applied.reply);
  ReplyText whole;
  for (const Token token : Written(text, step)) parser.Add(token, whole);
  const std::vector<ToolCall> calls = parser.Finish(whole);
  std::vector<std::string> parts = {whole.reasoning, whole.content, parser.stop_string().value_or("")};
  std::vector<std::string> streamed;
  for (const CallPart& part : whole.calls) {
    if (2 * part.index == streamed.size()) streamed.insert(streamed.end(), {part.added.name, ""});
    streamed.back() += part.added.arguments;
  }
  for (const ToolCall& call : calls) parts.insert(parts.end(), {call.name, call.arguments});
  streamed.resize(2 * calls.size());
  EXPECT_TRUE(std::ranges::equal(streamed, std::span(parts).subspan(3))) << text;
  return parts;
}

constexpr std::string_view kLookCall = R"(<tool_call>
{"name": "look", "arguments": {"at":  "} </tool_call> \""}}
</tool_call>)";

TEST(ReplyParser, SortsAReply) {
  using testing::ElementsAre;
  EXPECT_THAT(Parsed("<think>\nHm.\n</think>\n\nYes. ST"), ElementsAre("Hm.", "Yes. ST", ""));
  EXPECT_THAT(Parsed("Say <think> STOP it"), ElementsAre("", "Say <think> ", "STOP"));
  EXPECT_THAT(Parsed("caf\xC3"), ElementsAre("", "caf\uFFFD", ""));
  EXPECT_THAT(Parsed(Cat("One moment.\n", kLookCall)),
              ElementsAre("", "One moment.", "", "look", R"({"at":  "} </tool_call> \""})"));
}

TEST(ReplyParser, AnUnknownCallStaysText) {
  std::string unknown(kLookCall);
  unknown.replace(unknown.find("look"), 4, "leap");
  EXPECT_THAT(Parsed(unknown), testing::ElementsAre("", unknown, ""));
}

TEST(ReplyParser, ACallThatIsCutOffIsLeftOut) {
  for (size_t length = 14; length < kLookCall.find("}}"); ++length) {
    EXPECT_EQ(Parsed(Cat(kLookCall, '\n', kLookCall.substr(0, length))), Parsed(kLookCall)) << length;
  }
}

TEST(ReplyParser, ACallIsWrittenBackAsTheModelWroteIt) {
  const std::vector<std::string> parts = Parsed(kLookCall);
  const Chat chat{{{Role::kUser, "Hi"}, {Role::kAssistant, "", {{parts.at(3), parts.at(4)}}}, {Role::kTool, "Seen."}}};
  EXPECT_THAT(ChatTemplate(Babbler().engine(), {}).Apply(chat).prompt.text, testing::HasSubstr(kLookCall));
}

TEST(ReplyParser, ALongReplyArrivesWholeAndInGoodTime) {
  std::string text;
  for (size_t line = 0; line < 1000; ++line) text += Cat("Line ", line, ".\n");
  AppliedTemplate applied = ChatTemplate(Babbler().engine(), {}).Apply({{{Role::kUser, "Hi"}}});
  ReplyParser parser(Babbler().engine().vocabulary(), {}, &applied.reply);
  ReplyText whole;
  for (const Token token : Babbler().Tokenize(text)) parser.Add(token, whole);
  EXPECT_GT(whole.content.size(), text.size() - 16);
  parser.Finish(whole);
  EXPECT_EQ(whole.content, text);
}

TEST(ReplyParser, HowTheBytesAreSplitChangesNothing) {
  const std::vector<std::string_view> pieces = {"<think>", "</think>",    "<thi",   "\n",     " ",
                                                "word",    "ST",          "OP",     "User:",  "é",
                                                "\xE2",    "<tool_call>", "{\"a\"", kLookCall};
  std::mt19937 random(1);
  for (size_t run = 0; run < 600; ++run) {
    std::string text;
    for (size_t left = random() % 8; left > 0; --left) text += pieces[random() % pieces.size()];
    const std::vector<std::string> whole = Parsed(text);
    ASSERT_EQ(Parsed(text, 1 + random() % 4), whole) << text;
    for (const std::string& part : whole) ASSERT_EQ(ValidUtf8Prefix(part), part.size()) << text;
  }
}

}  // namespace
}  // namespace kvsift

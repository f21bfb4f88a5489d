#include "chat/reply_parser.h"

#include <gmock/gmock.h>

#include <random>

#include "base/strings.h"
#include "chat/tools.h"

namespace kvsift {
namespace {

/// Reasoning, content, the stop string, and then each call's name and arguments.
std::vector<std::string> Parsed(std::string_view text, size_t step = 1000) {
  ReplyParser parser({"STOP", "\n\nUser:"}, true, {"look"});
  ReplyText whole;
  for (size_t at = 0; at < text.size(); at += step) parser.Add(text.substr(at, step), whole);
  const std::vector<ToolCall> calls = parser.Finish(whole);
  std::vector<std::string> parts = {whole.reasoning, whole.content, parser.stop_string().value_or("")};
  for (const ToolCall& call : calls) parts.insert(parts.end(), {call.name, call.arguments});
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

TEST(ReplyParser, ACallThatIsCutOffOrUnknownStaysText) {
  std::string unknown(kLookCall);
  unknown.replace(unknown.find("look"), 4, "leap");
  for (const std::string& text : {unknown, std::string(kLookCall.substr(0, 40))}) {
    EXPECT_THAT(Parsed(text), testing::ElementsAre("", text, ""));
  }
}

TEST(ReplyParser, ACallIsWrittenBackAsTheModelWroteIt) {
  const std::vector<std::string> parts = Parsed(kLookCall);
  EXPECT_EQ(MessageText({Role::kAssistant, "", {{parts.at(3), parts.at(4)}}}), kLookCall);
}

TEST(ReplyParser, HowTheBytesAreSplitChangesNothing) {
  const std::vector<std::string_view> pieces = {"<think>", "</think>",    "<thi",   "\n",     " ",
                                                "word",    "ST",          "OP",     "User:",  "é",
                                                "\xE2",    "<tool_call>", "{\"a\"", kLookCall};
  std::mt19937 random(1);
  for (size_t run = 0; run < 3000; ++run) {
    std::string text;
    for (size_t left = random() % 8; left > 0; --left) text += pieces[random() % pieces.size()];
    const std::vector<std::string> whole = Parsed(text);
    ASSERT_EQ(Parsed(text, 1 + random() % 4), whole) << text;
    for (const std::string& part : whole) ASSERT_EQ(ValidUtf8Prefix(part), part.size()) << text;
  }
}

}  // namespace
}  // namespace kvsift

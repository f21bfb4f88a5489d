#include <gmock/gmock.h>

#include <random>

#include "base/strings.h"
#include "documents/passages.h"
#include "platform/child.h"
#include "support/errors.h"

namespace kvsift {
namespace {

using testing::ElementsAre;

std::vector<std::string> PassageTexts(std::string_view text) {
  std::vector<std::string> texts;
  for (const auto [begin, end, is_row] : PassagesOf(text)) texts.emplace_back(text.substr(begin, end - begin));
  return texts;
}

TEST(Passages, AreSentencesInProseAndLinesElsewhere) {
  EXPECT_THAT(
      PassageTexts("# Title\n\n1. Dr. Hale signed it in May. Then the boat left the harbour for the\n  outer islands.\n"
                   "int x = 1;\nint y = 2;\n一つ。二つ。"),
      ElementsAre("# Title", "1. Dr. Hale signed it in May.",
                  "Then the boat left the harbour for the\n  outer islands.", "int x = 1;", "int y = 2;", "一つ。",
                  "二つ。"));
}

TEST(Passages, WideGapsMakeARowUnlessTheyFollowSentences) {
  EXPECT_THAT(PassageTexts("The boat left in May.   It came back in June.\nHale   It left in May. It came back."),
              ElementsAre("The boat left in May.", "It came back in June.", "Hale   It left in May. It came back."));
}

TEST(Passages, CoverAnyTextInShortWholeCharacters) {
  const std::array<std::string, 9> pieces = {"a", "word", "é", "語", ".", " ", "\n", "。", ", "};
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 500; ++trial) {
    std::string text;
    const size_t kinds = 1 + random() % pieces.size();
    for (size_t count = random() % 900; count > 0; --count) text += pieces.at(random() % kinds);
    size_t done = 0;
    for (const auto [begin, end, is_row] : PassagesOf(text)) {
      const std::string_view passage = std::string_view(text).substr(begin, end - begin);
      ASSERT_TRUE(done <= begin && Trim(text.substr(done, begin - done)).empty()) << trial;
      ASSERT_TRUE(!passage.empty() && ValidUtf8Prefix(passage) == passage.size()) << trial;
      // Only a table's row is longer, since it is cited whole.
      const bool has_cells =
          passage.find("   ") != std::string_view::npos && passage.find('\n') == std::string_view::npos;
      ASSERT_LE(passage.size(), is_row && has_cells ? 4096 : 400) << trial;
      done = end;
    }
    ASSERT_TRUE(Trim(text.substr(done)).empty()) << trial;
  }
}

TEST(Passages, TheHeaviestComeFirstWithTheirLinesAndPages) {
  const std::vector<std::string> pieces = {"<s>", "File: a", "\n\n", "One", "\n", "Two", "\n\n", "Three", "\n", "Four"};
  const Layout layout = {{"a", 1, 10, 2, 3, {1, 6}}};
  const auto sources = BestPassages(layout, {{1, 9}, {3, 0.4}, {5, 3}, {9, 6.6}}, [&](size_t i) { return pieces[i]; });
  const auto is = [](size_t line, size_t page, const char* text, double share) {
    return testing::FieldsAre("a", line, page, text, testing::DoubleNear(share, 1e-9), "");
  };
  EXPECT_THAT(sources, ElementsAre(is(7, 2, "Four", 0.66), is(4, 1, "Two", 0.3)));
}

TEST(Layout, ANoteThatDoesNotSuitItsTokensIsNoLayout) {
  const std::string note = LayoutNote({{"a", 2, 9, 2, 1, {1, 4}}, {"b", 9, 20}});
  EXPECT_EQ(LayoutNote(LayoutInNote(note, 20)), note);
  EXPECT_TRUE(LayoutInNote(note, 19).empty());
  std::mt19937 random(2);
  for (size_t trial = 0; trial < 2000; ++trial) {
    std::string changed = note;
    changed[random() % note.size()] = "-9[{\",0e"[random() % 8];
    for (const PlacedFile& file : LayoutInNote(changed, 20))
      ASSERT_TRUE(file.begin <= file.end && file.end <= 20) << changed;
  }
}

ChildResult RunShell(const std::string& script, std::string_view input = "", const std::stop_token& stop = {},
                     std::chrono::milliseconds time = std::chrono::seconds(60)) {
  return RunChild({"/bin/sh", "-c", script}, input, {time, size_t{1} << 20, size_t{1} << 30}, stop);
}

TEST(Child, GivesItsOutputOrWhyItFailed) {
  using End = ChildResult::End;
  const std::string input(300'000, 'x');
  EXPECT_THAT(RunShell("cat; echo note >&2", input), testing::FieldsAre(End::kSucceeded, input, "note\n"));
  EXPECT_EQ(RunShell("exit 3").end, End::kFailed);
  EXPECT_EQ(RunShell("exec yes").end, End::kWroteTooMuch);
  for (const char* script : {"exec sleep 100", "exec sleep 100 >&- 2>&-"})
    EXPECT_EQ(RunShell(script, "", {}, std::chrono::milliseconds(100)).end, End::kTookTooLong);
  std::stop_source source;
  source.request_stop();
  EXPECT_THROW(RunShell("exec sleep 100", "", source.get_token()), Cancelled);
  EXPECT_THAT([] { RunChild({"/no/such"}, "", {}, {}); }, FailsWith<Error>("No such file"));
}

TEST(Child, CanOpenNoSocket) {
  const ChildResult result = RunShell("exec python3 -c 'import socket; socket.socket()'");
  EXPECT_THAT(result.errors, testing::HasSubstr("PermissionError"));
}

}  // namespace
}  // namespace kvsift

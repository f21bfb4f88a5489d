#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "base/decode.h"
#include "base/ratio.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "support/errors.h"

namespace kvsift {
namespace {

TEST(Bytes, ReadsUnitsInAnyCase) {
  EXPECT_EQ(ParseBytes("4096"), 4096);
  EXPECT_EQ(ParseBytes("64MiB"), 67'108'864);
  EXPECT_EQ(ParseBytes("1.5gib"), 1'610'612'736);
  EXPECT_EQ(ParseBytes(" 2 MB "), 2'000'000);
  EXPECT_EQ(ParseBytes("8k"), 8192);
}

TEST(Bytes, RefusesWhatIsNoSize) {
  for (const char* text : {"", "MiB", "-1MiB", "0", "nan", "inf", "1e3", "1,5GiB", "64 apples", "9999TiB", "1.2.3"}) {
    EXPECT_THAT([&] { ParseBytes(text); }, FailsWith("is not a size")) << text;
  }
}

RC_GTEST_PROP(Bytes, FormatsWhatItCanReadBack, (uint32_t bytes)) {
  RC_PRE(bytes > 0U);
  RC_ASSERT(std::abs(static_cast<double>(ParseBytes(FormatBytes(bytes))) / bytes - 1) <= 0.051);
}

TEST(KeptCount, IsExactWhereDoublesAreNot) {
  EXPECT_EQ(KeptCount(1000, 0.9, Rounding::kFloor), 100);
  EXPECT_EQ(KeptCount(1000, 0.9, Rounding::kKvpress), 99);
  EXPECT_EQ(KeptCount(10, 0.8, Rounding::kKvpress), 1);
  EXPECT_EQ(KeptCount(10, 0.9, Rounding::kKvpress), 0);
  EXPECT_EQ(KeptCount(100, 0.45, Rounding::kCeil), 55);
  EXPECT_EQ(KeptCount(7, 0.5, Rounding::kCeil), 4);
  EXPECT_EQ(KeptCount(10, 0.999, Rounding::kFloor), 1);
}

RC_GTEST_PROP(KeptCount, MatchesWholeNumberArithmetic, ()) {
  const auto count = *rc::gen::inRange<size_t>(1000, size_t{1} << 30);
  const auto removed = *rc::gen::inRange<size_t>(0, 1000);
  const double ratio = static_cast<double>(removed) / 1000;
  RC_ASSERT(KeptCount(count, ratio, Rounding::kFloor) == count * (1000 - removed) / 1000);
  RC_ASSERT(KeptCount(count, ratio, Rounding::kCeil) == (count * (1000 - removed) + 999) / 1000);
}

RC_GTEST_PROP(Text, ReadsEveryKindOfLineEndAlike, ()) {
  const auto lines = *rc::gen::container<std::vector<std::string>>(rc::gen::element<std::string>("", "a", "é 日本 🙂"));
  const auto saved = [&](std::string_view start, std::string_view end) { return Cat(start, "x", Join(lines, end)); };
  RC_ASSERT(DecodeText(saved("\xEF\xBB\xBF", "\r\n"), "it") == saved("", "\n"));
  RC_ASSERT(DecodeText(saved("", "\r"), "it") == saved("", "\n"));
}

TEST(Text, NamesTheLineThatIsNotUtf8) {
  using namespace std::string_view_literals;
  for (const std::string_view bad :
       {"\xE9 "sv, "\0"sv, "\xC0\x80"sv, "\xF0\x9F"sv, "\xF5\x80\x80\x80"sv, "\xED\xA0\x80"sv}) {
    EXPECT_THAT([&] { DecodeText(Cat("good\n", bad), "it"); }, FailsWith("not UTF-8 text (line 2)"));
  }
  EXPECT_THAT([] { DecodeText("\xEF\xBB\xBF \r\n", "it"); }, FailsWith("it is empty"));
}

RC_GTEST_PROP(Quote, GivesOneShortLine, (const std::string& text)) {
  const std::string quoted = Quote(text + text + text + text);
  RC_ASSERT(quoted.find_first_of("\n\r\033") == std::string::npos);
  RC_ASSERT(quoted.size() <= 205U);
}

}  // namespace
}  // namespace kvsift

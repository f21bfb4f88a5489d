#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "base/strings.h"
#include "kvsift/methods.h"
#include "methods/registry.h"
#include "support/errors.h"

namespace kvsift {
namespace {

Method Build(std::string_view text, Compat compat = Compat::kNone) {
  return BuildMethod(ParseExpression(text), compat);
}

Expression RandomExpression(std::mt19937& random, size_t depth) {
  const auto kind = static_cast<Expression::Kind>(random() % 4);
  if (kind == Expression::Kind::kNumber) return {kind, random() % 2 == 0 ? "-1.5e-3" : "42"};
  if (kind == Expression::Kind::kString) return {kind, random() % 2 == 0 ? "it's (a, b]" : "say \"=\""};
  Expression node{kind, kind == Expression::Kind::kWord ? "snap_KV" : ""};
  for (size_t count = depth > 0 ? random() % 4 : 0; count > 0; --count) {
    node.items.push_back(RandomExpression(random, depth - 1));
    if (kind == Expression::Kind::kWord && random() % 2 == 0) node.items.back().keyword = "key_1";
  }
  return node;
}

RC_GTEST_PROP(Expression, ParsesWhatItPrints, (uint32_t seed)) {
  std::mt19937 random(seed);
  const Expression expression = RandomExpression(random, 4);
  RC_ASSERT(ParseExpression(ToString(expression)) == expression);
}

RC_GTEST_PROP(Expression, DamagedTextBuildsOrGetsOneLine, ()) {
  std::string text = "adakv(snapkv(window_size=8, pool='max'), alpha_safeguard=0.5)";
  for (int edits = *rc::gen::inRange(1, 4); edits > 0; --edits) {
    text[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, text.size()))] =
        *rc::gen::elementOf(std::string("()[],='\n 9-x\xFF"));
  }
  try {
    RC_ASSERT(Build(text).scorer != nullptr);
  } catch (const InputError& error) {
    RC_ASSERT(std::string(error.what()).find('\n') == std::string::npos);
  }
}

TEST(Expression, SurvivesAFuzzRun) {
  std::vector<std::string> values = {"0",    "1",    "-1",     "3",  "0.5",    "1e999", "1e-999", "4294967296",   "nan",
                                     "true", "none", "'\xFF'", "[]", "[1, 2]", "[[0]]", "max",    "[knorm, tova]"};
  const std::vector<MethodInfo> methods = ListMethods();
  std::mt19937 random(7);
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  size_t built = 0;
  for (size_t run = 0; run < 20000; ++run) {
    const MethodInfo& method = methods[random() % methods.size()];
    std::vector<std::string> arguments;
    for (const ParameterInfo& parameter : method.parameters) {
      if (random() % 3 == 0) arguments.push_back((random() % 4 == 0 ? "" : parameter.name + '=') + pick(values));
    }
    std::string text = Cat(method.name, '(', Join(arguments, ","), ')');
    if (random() % 4 == 0)
      text.replace(random() % text.size(), random() % 3, random() % 3, static_cast<char>(random()));
    try {
      Build(text);
      ++built;
      // What builds becomes an argument, so that methods nest.
      if (text.size() < 200 && values.size() < 60) values.push_back(text);
    } catch (const InputError& error) {
      const std::string_view message = error.what();
      ASSERT_TRUE(message.find('\n') == std::string::npos && ValidUtf8Prefix(message) == message.size()) << message;
    }
  }
  EXPECT_GT(built, 2000);
}

TEST(Methods, NamesIgnoreCaseUnderscoresAndPress) {
  for (const char* name : {"snapkv", "SnapKV", "SnapKVPress", "snap_kv", " snapkv( ) "}) {
    EXPECT_EQ(Build(name).needs.queries, 64) << name;
  }
}

TEST(Methods, ArgumentsGoByPositionOrName) {
  EXPECT_EQ(Build("snapkv(8)").protection.recent, 8);
  EXPECT_EQ(Build("adakv(press=snapkv(Window_Size=9,))").protection.recent, 9);
  EXPECT_THAT(Build("knorm(skip_layers=[2, 5])").protection.layers, testing::ElementsAre(2, 5));
}

TEST(Methods, CompatTakesKvpressDefaults) {
  EXPECT_THAT(Build("knorm").protection.layers, testing::ElementsAre(0, 1));
  EXPECT_THAT(Build("adakv(knorm)", Compat::kKvpress).protection.layers, testing::IsEmpty());
}

TEST(Methods, ErrorsNameTheFaultAndTheWayOut) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"snapvk", "Did you mean \"snapkv\"?"},
      {"snapkv(window=3)", "Did you mean \"window_size\"?"},
      {"snapkv(kernel_size=4)", "must be odd"},
      {"snapkv(window_size=0)", "from 1 to 4096, got \"0\". Omit it to use the default, 64."},
      {"snapkv(window_size=1.5)", "a whole number"},
      {"snapkv(8, window_size=8)", "given twice"},
      {"snapkv(kernel_size=3, 8)", "needs a name"},
      {"snapkv(pool=min)", "avg or max"},
      {"knorm(skip_layers=[-1])", "a list of whole numbers"},
      {"adakv(snapkv, 0.1, 3)", "too many arguments"},
      {"adakv(snapkv, alpha_safeguard=-nan)", "a number from 0 to 1"},
      {"adakv", "must be a method that scores"},
      {"adakv(none)", "must be a method that scores"},
      {"adakv(simlayerkv)", "scores each entry"},
      {"decoding(finch)", "without a question"},
      {"qfilter", "kvsift calibrate"},
      {"knorm(repeat=true)", "prune_after"},
      {"finch(rerotate_keys=1)", "true or false"},
      {"simlayerkv(1.5)", "from 0 to 1 or none"},
      {"simlayerkv(n_last=9, n_recent=8)", "at most \"n_recent\""},
      {"none(1)", "takes no parameters"},
      {"snapkv(8", "at character 9"},
      {"[snapkv]", "expected a method's name"},
      {std::string(1000, '['), "levels of nesting"},
      {std::string(20000, 'a'), "limit of 16384"},
  };
  for (const auto& fault : faults)
    EXPECT_THAT([&] { Build(fault.first); }, FailsWith(fault.second)) << Quote(fault.first);
}

}  // namespace
}  // namespace kvsift

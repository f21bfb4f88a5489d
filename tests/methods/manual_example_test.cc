// The scorer in docs/extending.md, which the build copies out of that page.
#include <algorithm>

#include "kvsift/text.h"
#include "support/toy_attention.h"

namespace kvsift {

MethodSpec VNormSpec();

namespace {

TEST(ManualExample, KeepsTheLongestValues) {
  const auto kept = [](std::string_view expression) {
    Toy toy("knorm", {std::vector<float>(10, 1)});
    const Expression call = ParseExpression(expression);
    Arguments arguments("vnorm", &call, Compat::kNone, &toy.model);
    toy.method = VNormSpec().make(arguments);
    EXPECT_NEAR(toy.Scores()[5], 50 * std::exp(-4 * std::stod(call.items[0].text)), 1e-4);
    return toy.Keep(4);
  };
  EXPECT_THAT(kept("vnorm(0, sinks=1)"), testing::ElementsAre(0, 7, 8, 9));
  EXPECT_THAT(kept("vnorm(0.5, sinks=2)"), testing::ElementsAre(0, 1, 8, 9));
}

TEST(ManualExample, HasUnderFortyLines) {
  const std::string page = ReadTextFile("docs/extending.md");
  const size_t begin = page.find("```cpp\n") + 7;
  EXPECT_LT(std::ranges::count(page.substr(begin, page.find("```", begin) - begin), '\n'), 40);
}

}  // namespace
}  // namespace kvsift

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/strings.h"
#include "fuzz/targets.h"
#include "methods/expression.h"
#include "session/planner.h"
#include "support/models.h"

namespace kvsift::fuzz {

void MethodExpression(std::string_view input) {
  const Expression expression = ParseExpression(input);
  Require(ParseExpression(ToString(expression)) == expression, "an expression does not come back from its text");
  // As in a request, where it may name no file.
  MakePlan(TinyModel(), {.method = std::string(input)}, false);
}

void SideFile(std::string_view input) {
  static const std::set<std::string_view> kinds = {"qfilter .json",
                                                   "qfilter .safetensors",
                                                   "duoattention .json",
                                                   "duoattention .tsv",
                                                   "kvzap .safetensors",
                                                   "fastkvzip .safetensors",
                                                   "triattention .safetensors",
                                                   "expectedattentionstats .safetensors",
                                                   "lukv .npy"};
  const std::string_view kind = FirstLine(input);
  if (!kinds.contains(kind)) return;
  const size_t space = kind.find(' ');
  const std::string path = std::filesystem::temp_directory_path() / Cat("side-", getpid(), kind.substr(space + 1));
  std::ofstream(path, std::ios::binary) << input;
  Session session(TinyModel(),
                  {.method = Cat(kind.substr(0, space), "(file='", path, "')"), .ratio = 0.5, .min_tokens = 0});
  session.Read(Tokens(12));
  Require(std::ranges::all_of(session.logits(), [](float logit) { return std::isfinite(logit); }), "a logit is NaN");
}

}  // namespace kvsift::fuzz

#include "methods/losses.h"

#include <map>
#include <string_view>

#include "base/strings.h"
#include "methods/advice.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

/// The least share removed at which each kept under half of the full cache's score in `make quality`.
const std::map<std::string_view, double>& FailingShares() {
  static const std::map<std::string_view, double> shares = {{"adakv expectedattention", 0.75},
                                                            {"adakv snapkv", 0.5},
                                                            {"block keydiff", 0.5},
                                                            {"cam keydiff", 0.75},
                                                            {"cap", 0.75},
                                                            {"chunk keydiff", 0.75},
                                                            {"chunkkv expectedattention", 0.5},
                                                            {"composed keydiff cur", 0.5},
                                                            {"compressionratiodecoding keydiff", 0.5},
                                                            {"criticaladakv expectedattention", 0.5},
                                                            {"criticalkv expectedattention", 0.5},
                                                            {"cur", 0.5},
                                                            {"decoding keydiff", 0.5},
                                                            {"dms keydiff", 0.75},
                                                            {"dropkv", 0.5},
                                                            {"duoattention", 0.5},
                                                            {"elastic", 0.5},
                                                            {"entropygatedchunkkv expectedattention", 0.5},
                                                            {"expectedattention", 0.5},
                                                            {"expectedattentionstats", 0.5},
                                                            {"finch", 0.5},
                                                            {"h2o", 0.5},
                                                            {"h2oelastic", 0.5},
                                                            {"keydiff", 0.5},
                                                            {"keyrerotation keydiff", 0.75},
                                                            {"knorm", 0.5},
                                                            {"kvzip", 0.93},
                                                            {"lagkv", 0.75},
                                                            {"leveragescore", 0.75},
                                                            {"local", 0.75},
                                                            {"merging keydiff", 0.5},
                                                            {"noncausalattn", 0.5},
                                                            {"observedattention", 0.5},
                                                            {"perlayercompression keydiff", 0.5},
                                                            {"prefilldecoding keydiff decoding keydiff", 0.5},
                                                            {"pyramidkv", 0.5},
                                                            {"qfilter", 0.5},
                                                            {"random", 0.5},
                                                            {"simlayerkv", 0.9},
                                                            {"snapkv", 0.5},
                                                            {"streamingllm", 0.75},
                                                            {"tova", 0.5},
                                                            {"triattention", 0.5}};
  return shares;
}

/// The methods in an expression, outermost first, without their other arguments.
void AddNames(const Expression& expression, std::vector<std::string>& names) {
  if (expression.kind == Expression::Kind::kWord && IsMethodName(expression.text))
    names.push_back(PlainName(expression.text));
  for (const Expression& item : expression.items) AddNames(item, names);
}

}  // namespace

std::string LossWarning(const std::string& expression, const Method& method, double removed) {
  std::vector<std::string> names;
  AddNames(ParseExpression(expression), names);
  const auto failing = FailingShares().find(Join(names, " "));
  if (failing == FailingShares().end() || removed < failing->second)
    return Cat(expression, " has evicted entries, so answers are not exact.");
  // Drafts cannot be verified once their keys have moved.
  return Cat("answers are not exact: at this size, ", expression, " lost most facts in kvsift's own tests. --method '",
             kDefaultMethod, method.Renumbers() ? "" : Cat('(', expression, ')'), "' loses none, and needs a disk.");
}

}  // namespace kvsift

#include "methods/budgets/competition.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

Method MakeAdaKv(Arguments& arguments) {
  Method method = arguments.InnerRanking("press");
  method.budget = MakeCompetition(AdaKvRules(arguments));
  return method;
}

}  // namespace

MethodSpec AdaKvSpec() {
  return {"AdaKV", "Lets a layer's heads compete for its entries, by another method's scores.", "2407.11550",
          MakeAdaKv};
}

}  // namespace kvsift

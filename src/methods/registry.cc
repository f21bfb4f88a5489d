#include "methods/registry.h"

#include <algorithm>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {

// A list, because a linker drops objects that register themselves from a static library.
// clang-format off
#define KVSIFT_METHODS(X) \
  X(NoneSpec) \
  X(StreamingLlmSpec) \
  X(LocalSpec) \
  X(KnormSpec) \
  X(SnapKvSpec) \
  X(FinchSpec) \
  X(SimLayerKvSpec) \
  X(ElasticSpec) \
  X(H2oSpec) \
  X(H2oElasticSpec) \
  X(DuoAttentionSpec) \
  X(QFilterSpec) \
  X(TovaSpec) \
  X(ObservedAttentionSpec) \
  X(RandomSpec) \
  X(AdaKvSpec) \
  X(KeyRerotationSpec) \
  X(DecodingSpec)
// clang-format on

#define KVSIFT_DECLARE(spec) MethodSpec spec();
KVSIFT_METHODS(KVSIFT_DECLARE)

namespace {

#define KVSIFT_CALL(spec) spec(),
std::vector<MethodSpec> Specs() { return {KVSIFT_METHODS(KVSIFT_CALL)}; }

std::string PlainName(std::string_view name) {
  std::string plain = Lowercase(name);
  std::erase_if(plain, [](char letter) { return letter == '_' || letter == '-'; });
  constexpr std::string_view kSuffix = "press";
  if (plain.ends_with(kSuffix)) plain.resize(plain.size() - kSuffix.size());
  return plain;
}

}  // namespace

Method BuildMethod(const Expression& expression, Compat compat, const ModelFacts* model) {
  if (expression.kind != Expression::Kind::kWord) {
    throw InputError(
        Cat("expected a method's name, got ", Quote(ToString(expression)), ". `kvsift methods` lists them."));
  }
  const std::string name = PlainName(expression.text);
  std::vector<std::string> names;
  for (const MethodSpec& spec : Specs()) {
    if (names.emplace_back(spec.name) != name) continue;
    Arguments arguments(name, &expression, compat, model);
    Method method = spec.make(arguments);
    arguments.RejectUnused();
    if (compat == Compat::kKvpress) method.rounding = Rounding::kKvpress;
    return method;
  }
  throw InputError(Cat("unknown method ", Quote(expression.text), ". Did you mean ", Quote(Nearest(name, names)),
                       "? `kvsift methods` lists them all."));
}

std::vector<MethodInfo> ListMethods() {
  std::vector<MethodInfo> methods;
  for (const MethodSpec& spec : Specs()) {
    Arguments arguments(std::string(spec.name), nullptr, Compat::kNone, nullptr);
    spec.make(arguments);
    methods.push_back(
        {std::string(spec.name), std::string(spec.summary), std::string(spec.arxiv), arguments.declared()});
  }
  return methods;
}

}  // namespace kvsift

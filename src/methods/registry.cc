#include "methods/registry.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/advice.h"

namespace kvsift {

// A list, because a linker drops objects that register themselves from a static library.
// clang-format off
#define KVSIFT_METHODS(X) \
  X(NoneSpec) \
  X(ExactSpec) \
  X(RecallSpec) \
  X(SkimSpec) \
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
  X(KvZipSpec) \
  X(KvComposeSpec) \
  X(ExpectedAttentionSpec) \
  X(ExpectedAttentionStatsSpec) \
  X(CapSpec) \
  X(CompactorSpec) \
  X(NonCausalAttnSpec) \
  X(LeverageScoreSpec) \
  X(DropKvSpec) \
  X(TriAttentionSpec) \
  X(KeyDiffSpec) \
  X(CurSpec) \
  X(LagKvSpec) \
  X(PyramidKvSpec) \
  X(KvZapSpec) \
  X(FastKvZipSpec) \
  X(RestoreKvSpec) \
  X(ThinkSpec) \
  X(AdaKvSpec) \
  X(CriticalKvSpec) \
  X(CriticalAdaKvSpec) \
  X(LuKvSpec) \
  X(PerLayerCompressionSpec) \
  X(DmsSpec) \
  X(ChunkSpec) \
  X(ChunkKvSpec) \
  X(EntropyGatedChunkKvSpec) \
  X(BlockSpec) \
  X(MergingSpec) \
  X(KeyRerotationSpec) \
  X(ComposedSpec) \
  X(DecodingSpec) \
  X(CompressionRatioDecodingSpec) \
  X(CamSpec) \
  X(PrefillDecodingSpec)
// clang-format on

#define KVSIFT_DECLARE(spec) MethodSpec spec();
KVSIFT_METHODS(KVSIFT_DECLARE)

namespace {

#define KVSIFT_CALL(spec) spec(),
const std::vector<MethodSpec>& BuiltIn() {
  static const std::vector<MethodSpec> specs = {KVSIFT_METHODS(KVSIFT_CALL)};
  return specs;
}

struct AddedMethods {
  std::mutex mutex;
  std::map<std::string, MethodSpec> by_plain_name;
};

AddedMethods& Added() {
  static AddedMethods added;
  return added;
}

std::vector<MethodSpec> Specs() {
  std::vector<MethodSpec> specs = BuiltIn();
  const std::scoped_lock lock(Added().mutex);
  for (const auto& [name, spec] : Added().by_plain_name) specs.push_back(spec);
  return specs;
}

/// Takes out kvpress's `compression_ratio`, which every method accepts by name.
std::optional<double> TakeRatio(const std::string& name, Expression& call) {
  Expression taken;
  const auto is_ratio = [](const Expression& item) { return Lowercase(item.keyword) == "compression_ratio"; };
  std::ranges::copy_if(call.items, std::back_inserter(taken.items), is_ratio);
  std::erase_if(call.items, is_ratio);
  return Arguments(name, &taken, Compat::kNone, nullptr).OptionalNumber("compression_ratio", "", 0, kHighestRatio);
}

}  // namespace

std::string PlainName(std::string_view name) {
  std::string plain = Lowercase(name);
  std::erase_if(plain, [](char letter) { return letter == '_' || letter == '-'; });
  constexpr std::string_view kSuffix = "press";
  if (plain.ends_with(kSuffix)) plain.resize(plain.size() - kSuffix.size());
  return plain;
}

bool IsMethodName(std::string_view name) {
  return std::ranges::any_of(
      BuiltIn(), [plain = PlainName(name)](const MethodSpec& spec) { return PlainName(spec.name) == plain; });
}

void AddMethod(MethodSpec spec) {
  const std::string name = PlainName(spec.name);
  const auto is_same = [&](const MethodSpec& other) { return PlainName(other.name) == name; };
  if (name.empty() || name == "kvgrad" || std::ranges::any_of(BuiltIn(), is_same)) {
    throw InputError(Cat("the name ", Quote(spec.name), " belongs to a built-in method. Choose another."));
  }
  const std::scoped_lock lock(Added().mutex);
  Added().by_plain_name[name] = std::move(spec);
}

Method BuildMethod(const Expression& expression, Compat compat, const ModelFacts* model) {
  if (expression.kind != Expression::Kind::kWord) {
    throw InputError(
        Cat("expected a method's name, got ", Quote(ToString(expression)), ". `kvsift methods` lists them."));
  }
  const std::string name = PlainName(expression.text);
  if (name == "kvgrad")
    throw InputError("kvgrad needs a backward pass, which llama.cpp does not offer for inference. Use kvzip.");
  std::vector<std::string> names;
  for (const MethodSpec& spec : Specs()) {
    if (names.emplace_back(PlainName(spec.name)) != name) continue;
    Expression call = expression;
    const std::optional<double> ratio = TakeRatio(name, call);
    Arguments arguments(name, &call, compat, model);
    Method method = spec.make(arguments);
    arguments.RejectUnused();
    if (!method.GatherNeeds()) arguments.Fail("two of these methods would store different things with each entry.");
    if (ratio && !method.schedule.takes_size)
      arguments.Fail("its other parameters set its size, so it takes no ratio.");
    if (ratio) method.schedule.own_ratio = ratio;
    if (compat == Compat::kKvpress) method.schedule.rounding = Rounding::kKvpress;
    return method;
  }
  throw InputError(Cat("unknown method ", Quote(expression.text), ". Did you mean ", Quote(Nearest(name, names)),
                       "? `kvsift methods` lists them all."));
}

std::string DefaultMethod() { return std::string(kDefaultMethod); }

std::string DefaultEvictingMethod() { return std::string(kEvictingMethod); }

std::string ExampleMethod() { return "adakv(snapkv(window_size=32))"; }

std::vector<MethodInfo> ListMethods() {
  std::vector<MethodInfo> methods;
  for (const MethodSpec& spec : Specs()) {
    Arguments arguments(spec.name, nullptr, Compat::kNone, nullptr);
    spec.make(arguments);
    const char* suffix = methods.size() < BuiltIn().size() ? "Press" : "";
    methods.push_back(
        {Lowercase(spec.name), spec.summary, spec.arxiv, arguments.declared(), spec.name + suffix, spec.calibration});
  }
  return methods;
}

}  // namespace kvsift

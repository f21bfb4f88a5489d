#include "methods/arguments.h"

// Before macOS 26, the standard library cannot parse a fraction.
#include <fast_float/fast_float.h>

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

template <typename T>
std::string Show(const T& value) {
  return Cat(std::boolalpha, value);
}

std::string Show(const std::vector<size_t>& values) {
  std::vector<std::string> items(values.size());
  std::ranges::transform(values, items.begin(), [](size_t value) { return Show(value); });
  return Cat('[', Join(items, ", "), ']');
}

template <typename T>
std::string Show(const std::optional<T>& value) {
  return value ? Show(*value) : "none";
}

std::string Range(size_t min, size_t max) {
  return Cat("a whole number from ", min, " to ", max == kMaxCount ? "2^30" : Show(max));
}

std::string Range(double min, double max) { return Cat("a number from ", min, " to ", max); }

bool IsWord(const Expression& given, std::string_view word) {
  return given.items.empty() && Lowercase(given.text) == word;
}

template <typename T>
std::optional<T> ReadNumber(const Expression& given, T min, T max) {
  T value{};
  const char* end = given.text.data() + given.text.size();
  const auto [stop, fault] = fast_float::from_chars(given.text.data(), end, value);
  const bool is_number = given.kind == Expression::Kind::kNumber && fault == std::errc() && stop == end;
  return is_number && value >= min && value <= max ? std::optional(value) : std::nullopt;
}

}  // namespace

Arguments::Arguments(std::string method, const Expression* call, Compat compat, const ModelFacts* model)
    : method_(std::move(method)), call_(call), compat_(compat), model_(model) {}

void Arguments::Fail(std::string_view message) const { throw InputError(Cat(method_, ": ", message)); }

const Expression* Arguments::Find(ParameterInfo info) {
  const size_t position = declared_.size();
  const std::string& name = declared_.emplace_back(std::move(info)).name;
  if (call_ == nullptr) return nullptr;
  const Expression* found = nullptr;
  for (size_t i = 0; i < call_->items.size(); ++i) {
    const Expression& item = call_->items[i];
    if (item.keyword.empty() && i > 0 && !call_->items[i - 1].keyword.empty()) {
      Fail(Cat("the argument ", Quote(ToString(item)), " needs a name, or must come before the named ones."));
    }
    if (item.keyword.empty() ? i != position : Lowercase(item.keyword) != name) continue;
    if (found != nullptr) Fail(Cat(Quote(name), " is given twice."));
    found = &item;
  }
  return found;
}

template <typename T, typename Reader>
T Arguments::Read(const Param<T>& param, std::string accepts, const Reader& read) {
  const T kvpress = param.kvpress.value_or(param.value);
  const T& fallback = compat_ == Compat::kKvpress ? kvpress : param.value;
  const Expression* given =
      Find({std::string(param.name), std::string(param.summary), std::move(accepts), Show(param.value), Show(kvpress)});
  if (given == nullptr) return fallback;
  if (std::optional<T> value = read(*given)) return *std::move(value);
  Fail(Cat(Quote(param.name), " must be ", declared_.back().accepts, ", got ", Quote(ToString(*given)),
           ". Omit it to use the default, ", Show(fallback), "."));
}

size_t Arguments::Count(const Param<size_t>& param, size_t min, size_t max) {
  return Read(param, Range(min, max), [&](const Expression& given) { return ReadNumber(given, min, max); });
}

size_t Arguments::OddCount(const Param<size_t>& param, size_t max) {
  const size_t count = Count(param, 1, max);
  if (count % 2 == 0) Fail(Cat('"', param.name, "\" must be odd, got ", count, "."));
  return count;
}

double Arguments::Number(const Param<double>& param, double min, double max) {
  return Read(param, Range(min, max), [&](const Expression& given) { return ReadNumber(given, min, max); });
}

template <typename T>
std::optional<T> Arguments::ReadOptional(std::string_view name, std::string_view summary, T min, T max) {
  using Value = std::optional<T>;
  return Read(Param<Value>{name, summary, {}}, Range(min, max) + " or none", [&](const Expression& given) {
    const Value number = ReadNumber(given, min, max);
    return number || IsWord(given, "none") ? std::make_optional(number) : std::nullopt;
  });
}

std::optional<size_t> Arguments::OptionalCount(std::string_view name, std::string_view summary, size_t min) {
  return ReadOptional(name, summary, min, kMaxCount);
}

std::optional<double> Arguments::OptionalNumber(std::string_view name, std::string_view summary, double min,
                                                double max) {
  return ReadOptional(name, summary, min, max);
}

bool Arguments::Flag(const Param<bool>& param) {
  return Read(param, "true or false", [](const Expression& given) {
    return IsWord(given, "true") || IsWord(given, "false") ? std::optional(IsWord(given, "true")) : std::nullopt;
  });
}

std::string Arguments::Choice(const Param<std::string>& param, const std::vector<std::string>& choices) {
  return Read(param, Join(choices, " or "), [&](const Expression& given) -> std::optional<std::string> {
    const auto choice = std::ranges::find(choices, Lowercase(given.text));
    return choice != choices.end() && given.items.empty() ? std::optional(*choice) : std::nullopt;
  });
}

std::vector<size_t> Arguments::Indices(const Param<std::vector<size_t>>& param) {
  return Read(param, "a list of whole numbers", [](const Expression& given) -> std::optional<std::vector<size_t>> {
    if (given.kind != Expression::Kind::kList) return std::nullopt;
    std::vector<size_t> indices;
    for (const Expression& item : given.items) {
      const std::optional<size_t> index = ReadNumber<size_t>(item, 0, kMaxCount);
      if (!index) return std::nullopt;
      indices.push_back(*index);
    }
    return indices;
  });
}

std::vector<double> Arguments::Numbers(std::string_view name, std::string_view summary, double min, double max) {
  const std::string accepts = Cat("a list of numbers from ", min, " to ", max);
  const Expression* given = Find({std::string(name), std::string(summary), accepts, "", ""});
  std::vector<double> numbers;
  for (size_t i = 0; given != nullptr && given->kind == Expression::Kind::kList && i < given->items.size(); ++i) {
    const std::optional<double> number = ReadNumber(given->items[i], min, max);
    if (!number) Fail(Cat(Quote(name), " must be ", accepts, ", and holds ", Quote(ToString(given->items[i])), "."));
    numbers.push_back(*number);
  }
  if (is_called() && numbers.empty()) Fail(Cat("it needs ", Quote(name), ", ", accepts, "."));
  return numbers;
}

std::string Arguments::Text(const Param<std::string>& param) {
  const Param<std::string> quoted{param.name, param.summary, Cat('"', param.value, '"')};
  const std::string text = Read(quoted, "a text in quotes", [](const Expression& given) {
    return given.kind == Expression::Kind::kString ? std::optional(ToString(given)) : std::nullopt;
  });
  return text.substr(1, text.size() - 2);
}

Method Arguments::BuildWrapped(const Expression& expression) const {
  Method inner = BuildMethod(expression, compat_, model_);
  if (inner.skim) Fail(Cat(expression.text, " chooses passages and not entries, so no method can wrap it."));
  if (inner.Spills()) Fail(Cat(expression.text, " keeps every entry on disk, so no method that evicts can wrap it."));
  return inner;
}

std::pair<std::string, Method> Arguments::Drafter(std::string_view name, std::string_view fallback) {
  const Expression* given =
      Find({std::string(name), "The method that drafts.", "a method", std::string(fallback), std::string(fallback)});
  if (!is_called()) return {};
  const Expression expression = given != nullptr ? *given : ParseExpression(fallback);
  Method inner = BuildMethod(expression, compat_, model_);
  if (inner.verifies || inner.KeepsAllInMemory())
    Fail(Cat("its first argument must be a method that chooses entries, as in ", method_, "(snapkv)."));
  return {ToString(expression), std::move(inner)};
}

Method Arguments::Inner(std::string_view name, std::string_view fallback) {
  const Expression* given =
      Find({std::string(name), "The method to wrap.", "a method", std::string(fallback), std::string(fallback)});
  if (!is_called()) return {};
  Method inner = BuildWrapped(given != nullptr ? *given : ParseExpression(fallback.empty() ? "none" : fallback));
  if (!inner.scorer) Fail(Cat("its first argument must be a method that scores entries, as in ", method_, "(snapkv)."));
  return inner;
}

Method Arguments::InnerRanking(std::string_view name, std::string_view fallback) {
  Method inner = Inner(name, fallback);
  if (is_called() && !inner.IsOneRanking())
    Fail(Cat("it needs a method that scores each entry, as in ", method_, "(snapkv)."));
  return inner;
}

Method Arguments::InnerScores(std::string_view name) {
  Method inner = InnerRanking(name);
  if (inner.selector || inner.decode_scorer) {
    Fail(Cat("it needs a method that just keeps its top scores, as in ", method_, "(snapkv)."));
  }
  return inner;
}

Method Arguments::OptionalInner(std::string_view name, std::string_view summary) {
  const Expression* given = Find({std::string(name), std::string(summary), "a method or none", "none", "none"});
  return given == nullptr ? Method() : BuildWrapped(*given);
}

std::vector<Method> Arguments::InnerList(std::string_view name) {
  const Expression* given = Find({std::string(name), "The methods, in order.", "a list of methods", "", ""});
  if (!is_called()) return {};
  if (given == nullptr || given->kind != Expression::Kind::kList || given->items.empty()) {
    Fail(Cat("its first argument must be a list of methods, as in ", method_, "([snapkv, keydiff])."));
  }
  std::vector<Method> methods;
  methods.reserve(given->items.size());
  for (const Expression& item : given->items) methods.push_back(BuildWrapped(item));
  return methods;
}

size_t Arguments::Sinks(size_t value) { return Count({"sinks", "First tokens that always stay.", value}); }

size_t Arguments::Recent(size_t value) { return Count({"recent", "Newest tokens that always stay.", value}); }

std::vector<size_t> Arguments::SkipLayers(std::vector<size_t> value) {
  return Indices({"skip_layers", "Layers that a ratio leaves whole. Under a budget they keep their newest entries.",
                  std::move(value), std::vector<size_t>()});
}

Sharing Arguments::SharedHeads() {
  const std::string heads = Choice({"heads", "The heads that keep the same tokens.", "kv"}, {"kv", "layer", "model"});
  if (heads == "kv") return Sharing::kHead;
  return heads == "layer" ? Sharing::kLayer : Sharing::kModel;
}

DecodeRule Arguments::Slide() {
  return Flag({"slide", "Hold what was cut at its size while decoding.", true, false}) ? DecodeRule::kSlide
                                                                                       : DecodeRule::kAppend;
}

std::string Arguments::SideFilePath(std::string_view summary) {
  const Expression* given = Find({"file", std::string(summary), "a path in quotes", "", ""});
  if (!is_called()) return "";
  if (given == nullptr || given->text.empty() || !given->items.empty()) {
    Fail(Cat("it needs a side file, as in ", method_, "(file=\"PATH\"). ", summary));
  }
  if (model_ != nullptr && model_->on_side_file) model_->on_side_file(given->text);
  return given->text;
}

std::vector<Rope> Arguments::Ropes() const {
  if (model_ == nullptr) return {};
  if (model_->has_unknown_rope) Fail("it must undo the model's RoPE, which is of a kind that kvsift does not know.");
  return model_->ropes.empty() ? std::vector<Rope>(model_->layers.size()) : model_->ropes;
}

std::function<Matrix(size_t)> Arguments::OutputWeights() const {
  if (model_ == nullptr) return {};
  if (!model_->output_weights) Fail("it needs a model whose attention feeds straight into an output projection.");
  return model_->output_weights;
}

void Arguments::RequireInputs() const {
  if (model_ != nullptr && std::ranges::count(model_->layers, 0, &LayerShape::input_size) > 0) {
    Fail("it needs a model whose values are a plain projection of each layer's input.");
  }
}

void Arguments::RequireOwnValues() const {
  if (model_ != nullptr && std::ranges::any_of(model_->layers, &LayerShape::is_latent))
    Fail("it changes values alone, and in this model's latent attention they are part of the keys.");
}

std::string Arguments::TableKey() const { return is_called() ? ToString(*call_) : method_; }

void Arguments::RejectUnused() const {
  std::vector<std::string> names(declared_.size());
  std::ranges::transform(declared_, names.begin(), &ParameterInfo::name);
  if (names.empty() && !call_->items.empty()) Fail("it takes no parameters.");
  for (const Expression& item : call_->items) {
    if (item.keyword.empty() || std::ranges::count(names, Lowercase(item.keyword)) > 0) continue;
    Fail(Cat("unknown parameter ", Quote(item.keyword), ". Did you mean ", Quote(Nearest(item.keyword, names)),
             "? It takes ", Join(names, ", "), "."));
  }
  if (call_->items.size() > names.size()) Fail(Cat("too many arguments. It takes ", Join(names, ", "), "."));
}

}  // namespace kvsift

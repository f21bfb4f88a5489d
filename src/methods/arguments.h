#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvsift/compression.h"
#include "kvsift/methods.h"
#include "methods/expression.h"
#include "methods/method.h"
#include "methods/model_facts.h"

namespace kvsift {

/// A parameter's declaration.
template <typename T>
struct Param {
  std::string_view name;
  std::string_view summary;
  T value;                     // The default.
  std::optional<T> kvpress{};  // The default under Compat::kKvpress, where it differs.
};

inline constexpr size_t kMaxCount = size_t{1} << 30;
inline constexpr double kHighestRatio = 0.999999;

/// The arguments of one call in an expression. A method's factory asks for each of its parameters once, and that
/// request is also the parameter's only declaration: help and validation come from it.
/// Positional arguments fill the parameters in the order of the requests. Every request throws InputError for a bad
/// value.
class Arguments {
 public:
  /// With no `call`, every request gives its default, and the factory only describes itself.
  Arguments(std::string method, const Expression* call, Compat compat, const ModelFacts* model);

  size_t Count(const Param<size_t>& param, size_t min = 0, size_t max = kMaxCount);
  size_t OddCount(const Param<size_t>& param, size_t max);
  double Number(const Param<double>& param, double min, double max);
  std::optional<size_t> OptionalCount(std::string_view name, std::string_view summary, size_t min);
  std::optional<double> OptionalNumber(std::string_view name, std::string_view summary, double min, double max);
  bool Flag(const Param<bool>& param);
  std::string Choice(const Param<std::string>& param, const std::vector<std::string>& choices);
  std::vector<size_t> Indices(const Param<std::vector<size_t>>& param);
  /// A list that must be given.
  std::vector<double> Numbers(std::string_view name, std::string_view summary, double min, double max);
  std::string Text(const Param<std::string>& param);

  /// The method that this one wraps, which must not be `none`. `fallback` is the expression of its default, if any.
  Method Inner(std::string_view name, std::string_view fallback = "");
  /// The same, where it must be one ranking of the entries.
  Method InnerRanking(std::string_view name, std::string_view fallback = "");
  /// The same, where this method will pick among its scores, so that it must have no selector of its own.
  Method InnerScores(std::string_view name);
  /// The same, where it may be anything.
  Method OptionalInner(std::string_view name, std::string_view summary);
  std::vector<Method> InnerList(std::string_view name);
  /// The same as Inner, with its name, where it may also recall.
  std::pair<std::string, Method> Drafter(std::string_view name, std::string_view fallback);

  // Parameters that several methods have.
  size_t Sinks(size_t value);
  size_t Recent(size_t value);
  std::vector<size_t> SkipLayers(std::vector<size_t> value);
  Sharing SharedHeads();
  DecodeRule Slide();
  std::string SideFilePath(std::string_view summary = "The side file that `kvsift calibrate` wrote.");

  // What a method may need of the model. Each fails if the model lacks it, and is empty if there is no model.
  /// One per layer, without frequencies where a layer has no RoPE.
  std::vector<Rope> Ropes() const;
  std::function<Matrix(size_t layer)> OutputWeights() const;
  void RequireInputs() const;
  /// For a method that changes values and not their keys.
  void RequireOwnValues() const;

  /// A key for a SignalTable that depends on all the arguments.
  std::string TableKey() const;

  /// Null while an expression is only being checked.
  const ModelFacts* model() const { return model_; }
  Compat compat() const { return compat_; }
  bool is_kvpress() const { return compat_ == Compat::kKvpress; }
  /// False while the factory only describes itself.
  bool is_called() const { return call_ != nullptr; }
  const std::vector<ParameterInfo>& declared() const { return declared_; }

  [[noreturn]] void Fail(std::string_view message) const;
  /// Throws if the call has an argument that no request took.
  void RejectUnused() const;

 private:
  Method BuildWrapped(const Expression& expression) const;
  const Expression* Find(ParameterInfo info);
  template <typename T, typename Reader>
  T Read(const Param<T>& param, std::string accepts, const Reader& read);

  template <typename T>
  std::optional<T> ReadOptional(std::string_view name, std::string_view summary, T min, T max);

  std::string method_;
  const Expression* call_;
  Compat compat_;
  const ModelFacts* model_;
  std::vector<ParameterInfo> declared_;
};

}  // namespace kvsift

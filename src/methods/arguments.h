#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/compression.h"
#include "kvsift/methods.h"
#include "methods/expression.h"
#include "methods/method.h"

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

/// The arguments of one call in an expression. A method's factory asks for each of its parameters once, and that
/// request is also the parameter's only declaration: help and validation come from it.
/// Positional arguments fill the parameters in the order of the requests. Every request throws InputError for a bad
/// value.
class Arguments {
 public:
  /// With no `call`, every request gives its default, and the factory only describes itself.
  Arguments(std::string method, const Expression* call, Compat compat, const ModelFacts* model);

  size_t Count(const Param<size_t>& param, size_t min = 0, size_t max = kMaxCount);
  double Number(const Param<double>& param, double min, double max);
  std::optional<size_t> OptionalCount(std::string_view name, std::string_view summary, size_t min);
  std::optional<double> OptionalNumber(std::string_view name, std::string_view summary, double min, double max);
  bool Flag(const Param<bool>& param);
  std::string Choice(const Param<std::string>& param, const std::vector<std::string>& choices);
  std::vector<size_t> Indices(const Param<std::vector<size_t>>& param);
  /// The method that this one wraps, which must have a scorer.
  Method Inner(std::string_view name);

  // Parameters that several methods have.
  size_t Sinks(size_t value);
  size_t Recent(size_t value);
  std::vector<size_t> SkipLayers(std::vector<size_t> value);
  Sharing SharedHeads();
  DecodeRule Slide();
  std::string SideFilePath();

  /// Null while an expression is only being checked.
  const ModelFacts* model() const { return model_; }
  Compat compat() const { return compat_; }
  const std::vector<ParameterInfo>& declared() const { return declared_; }

  [[noreturn]] void Fail(std::string_view message) const;
  /// Throws if the call has an argument that no request took.
  void RejectUnused() const;

 private:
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

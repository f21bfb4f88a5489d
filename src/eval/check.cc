#include "kvsift/check.h"

#include <algorithm>
#include <cmath>

#include "eval/random_tokens.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"

namespace kvsift {
namespace {

constexpr double kExactTolerance = 1e-3;
constexpr double kNoiseMargin = 3;

double RelativeError(std::span<const float> got, std::span<const float> expected) {
  double distance = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    distance += std::pow(double{got[i]} - expected[i], 2);
    length += std::pow(double{expected[i]}, 2);
  }
  const double error = distance == 0 ? 0 : std::sqrt(distance / length);
  if (!std::isfinite(error))
    throw Error("stock llama.cpp's logits are not finite, so there is nothing to compare with.");
  return error;
}

/// The stock cache whose error sets the tolerance: the coarser of the two types, and f16 at best.
CacheType Peer(const Model& model, const CheckOptions& options) {
  for (const CacheType type : {CacheType::kQ4, CacheType::kQ8}) {
    if (options.key_type != type && options.value_type != type) continue;
    if (StockSession::CanQuantize(model)) return type;
    throw InputError("llama.cpp cannot quantise this model's cache, so there is nothing to compare with. Check f16.");
  }
  return CacheType::kF16;
}

std::vector<Token> TestTokens(const Model& model, const std::string& text, size_t count) {
  if (text.empty()) return RandomTokens(model, count);
  std::vector<Token> tokens = model.TokenizePrompt(text);
  for (size_t i = 0; tokens.size() < count; ++i) tokens.push_back(tokens.at(i));
  tokens.resize(count);
  return tokens;
}

}  // namespace

CheckResult CheckAgainstStock(const Model& model, const CheckOptions& options, const Observer& observer) {
  if (options.prefill == 0) throw InputError("the check needs a prefill of at least one token.");
  CheckResult result{.steps = std::min(options.steps, model.info().context / 2)};
  result.prefill = std::min(options.prefill, model.info().context - result.steps);
  const std::vector<Token> tokens = TestTokens(model, options.text, result.prefill + result.steps);

  Session session(model, {.key_type = options.key_type, .value_type = options.value_type});
  StockSession reference(model, tokens.size(), false, CacheType::kF32);
  StockSession usual(model, tokens.size(), true, Peer(model, options));
  for (size_t done = 0; done < tokens.size();) {
    const size_t count = std::clamp<size_t>(Excess(result.prefill, done), 1, model.engine().micro_batch());
    const auto batch = std::span(tokens).subspan(done, count);
    session.Append(batch, {.stop = observer.stop});
    const std::span<const float> expected = reference.Feed(batch);
    result.error = std::max(result.error, RelativeError(session.logits(), expected));
    result.stock_error = std::max(result.stock_error, RelativeError(usual.Feed(batch), expected));
    done += count;
    if (observer.on_progress) observer.on_progress(done, tokens.size());
  }
  const bool is_exact =
      model.engine().HasF32Weights() && options.key_type == CacheType::kF32 && options.value_type == CacheType::kF32;
  result.tolerance = is_exact ? kExactTolerance : std::max(kExactTolerance, kNoiseMargin * result.stock_error);
  return result;
}

}  // namespace kvsift

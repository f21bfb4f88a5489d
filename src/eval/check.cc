#include "kvsift/check.h"

#include <algorithm>
#include <cmath>

#include "eval/random_tokens.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"
#include "session/sequence.h"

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
  std::vector<Token> pictured;
  ImageParts images;
  for (const Image& image : options.images) model.engine().AppendImage(image, pictured, images);
  if (pictured.size() + result.steps >= model.info().context) throw InputError("the images do not fit the context.");
  result.prefill = std::min(options.prefill, model.info().context - result.steps - pictured.size());
  std::vector<Token> tokens = TestTokens(model, options.text, result.prefill + result.steps);
  const TokenRange among{result.prefill / 2, result.prefill / 2 + pictured.size()};
  tokens.insert(tokens.begin() + static_cast<ptrdiff_t>(among.begin), pictured.begin(), pictured.end());
  result.prefill += pictured.size();

  Sequence session(
      model, ResolvePolicy({.key_type = options.key_type, .value_type = options.value_type}, model.engine().facts()));
  session.SetImages(images);
  StockSession reference(model, tokens.size(), false, CacheType::kF32);
  StockSession usual(model, tokens.size(), true, Peer(model, options));
  for (size_t done = 0; done < tokens.size();) {
    size_t count = std::clamp<size_t>(Excess(result.prefill, done), 1, model.engine().micro_batch());
    // Stock predicts nothing after an image, so a batch takes them all and the next token.
    if (done + count > among.begin && done <= among.end) count = std::max(count, among.end + 1 - done);
    const auto batch = std::span(tokens).subspan(done, count);
    session.Append(batch, {.stop = observer.stop});
    const std::span<const float> expected = reference.Feed(batch, &images);
    result.error = std::max(result.error, RelativeError(session.logits(), expected));
    result.stock_error = std::max(result.stock_error, RelativeError(usual.Feed(batch, &images), expected));
    done += count;
    if (observer.on_progress) observer.on_progress(done, tokens.size());
  }
  const bool is_exact = model.engine().HasF32Weights() && model.info().gpu_layers == 0 &&
                        options.key_type == CacheType::kF32 && options.value_type == CacheType::kF32;
  result.tolerance = is_exact ? kExactTolerance : std::max(kExactTolerance, kNoiseMargin * result.stock_error);
  if (result.tolerance >= 1 && result.error > kExactTolerance && Peer(model, options) == CacheType::kF16)
    throw Error("stock llama.cpp's own modes give unrelated logits here, so there is nothing to compare with.");
  return result;
}

}  // namespace kvsift

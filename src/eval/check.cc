#include "kvsift/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "eval/random_tokens.h"
#include "eval/same_bits.h"
#include "kvsift/error.h"
#include "methods/advice.h"
#include "runtime/stock_session.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"

namespace kvsift {
namespace {

constexpr double kExactTolerance = 1e-3;
constexpr double kNoiseMargin = 3;
/// Enough for forks to read their common pages together.
constexpr size_t kForkedTokens = 160;
/// Few, since some models change their attention's temperature or chunk at a later position.
constexpr size_t kRotatedTokens = 48;
/// More than a span.
constexpr size_t kSameBitsTokens = 600;

double Mean(std::span<const float> logits) {
  return std::accumulate(logits.begin(), logits.end(), 0.0) / static_cast<double>(logits.size());
}

/// About their means, which change no probability. GPT-2's is mostly far larger than its logits' spread, and unstable.
double RelativeError(std::span<const float> got, std::span<const float> expected) {
  const double got_mean = Mean(got);
  const double expected_mean = Mean(expected);
  double distance = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    distance += std::pow((got[i] - got_mean) - (expected[i] - expected_mean), 2);
    length += std::pow(expected[i] - expected_mean, 2);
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

/// One sequence on stock llama.cpp twice: as exact as it can be, and as people run it.
class Reference {
 public:
  Reference(const Model& model, const CheckOptions& options, size_t capacity, double& stock_error)
      : exact_(model, capacity, false, CacheType::kF32),
        usual_(model, capacity, true, Peer(model, options)),
        stock_error_(stock_error) {}

  std::span<const float> Feed(std::span<const Token> tokens, const ImageParts* images = nullptr) {
    const std::span<const float> expected = exact_.Feed(tokens, images);
    stock_error_ = std::max(stock_error_, RelativeError(usual_.Feed(tokens, images), expected));
    return expected;
  }

  void Mark() { marks_ = {exact_.Here(), usual_.Here()}; }
  void Rewind() {
    exact_.Rewind(marks_[0]);
    usual_.Rewind(marks_[1]);
  }

 private:
  StockSession exact_;
  StockSession usual_;
  std::array<StockSession::Mark, 2> marks_;
  double& stock_error_;
};

void Raise(double& error, std::span<const float> got, std::span<const float> expected) {
  error = std::max(error, RelativeError(got, expected));
}

void CheckForks(const Model& model, const Plan& plan, const CheckOptions& options, const Observer& observer,
                CheckResult& result) {
  constexpr size_t kForks = 3;
  constexpr size_t kSteps = 3;
  constexpr size_t kOwnTokens = kForks + kSteps;
  if (model.info().context <= kOwnTokens) return;
  const size_t shared = std::min({result.prefill, kForkedTokens, model.info().context - kOwnTokens});
  const std::vector<Token> tokens = TestTokens(model, options.text, shared + (kForks + 1) * kOwnTokens);
  const auto own = [&](size_t fork) { return std::span(tokens).subspan(shared + fork * kOwnTokens, kOwnTokens); };
  Sequence origin(plan);
  Drive(Prefiller(origin).Append(std::span(tokens).first(shared)), observer.stop);
  Reference stock(model, options, tokens.size(), result.stock_error);
  stock.Feed(std::span(tokens).first(shared));
  stock.Mark();

  // The forks differ in length, and each step takes them in another order.
  std::vector<Sequence> forks(kForks, origin);
  std::array<std::vector<std::vector<float>>, kForks> logits;
  for (size_t fork = 0; fork < kForks; ++fork) {
    Drive(Prefiller(forks[fork]).Append(own(fork).first(fork + 1)));
    logits.at(fork).push_back(forks[fork].logits);
  }
  for (size_t step = 0; step < kSteps; ++step) {
    std::vector<Sequence*> batch;
    std::vector<Token> next;
    for (size_t turn = 0; turn < kForks; ++turn) {
      const size_t fork = (turn + step) % kForks;
      batch.push_back(&forks[fork]);
      next.push_back(own(fork)[fork + 1 + step]);
    }
    StepTogether(batch, next, observer.stop);
    for (size_t fork = 0; fork < kForks; ++fork) logits.at(fork).push_back(forks[fork].logits);
  }
  for (size_t fork = 0; fork < kForks; ++fork) {
    Raise(result.fork_error, logits.at(fork)[0], stock.Feed(own(fork).first(fork + 1)));
    for (size_t step = 1; step <= kSteps; ++step)
      Raise(result.batch_error, logits.at(fork)[step], stock.Feed(own(fork).subspan(fork + step, 1)));
    stock.Rewind();
  }
  Drive(Prefiller(origin).Append(own(kForks)));
  Raise(result.fork_error, origin.logits, stock.Feed(own(kForks)));
}

/// Reads a text at later positions than stock does, and moves its keys back to where stock has them.
void CheckRotation(const Model& model, CacheShape shape, const CheckOptions& options, CheckResult& result) {
  Engine& engine = model.engine();
  const size_t count = std::min({kRotatedTokens, engine.micro_batch(), model.info().context / 4});
  shape.has_moves = IsQuantized(shape.key_type);
  if (count == 0 || shape.ropes.empty() || (shape.has_moves && model.info().gpu_layers > 0)) return;
  const std::vector<Token> tokens = TestTokens(model, options.text, count + 1);
  std::swap(shape.has_full, shape.has_heads);
  TokenCache cache(std::move(shape), std::make_shared<Ledger>());
  std::vector<float> logits;
  const auto read = [&](std::span<const Token> some) {
    cache.Append(some);
    engine.Forward({&cache, some.size(), &logits}, {});
  };
  cache.SkipPositions(2 * count);
  read(std::span(tokens).first(count));
  cache.Renumber(static_cast<int32_t>(count), 0, engine.Parallel());
  read(std::span(tokens).last(1));
  Reference stock(model, options, tokens.size(), result.stock_error);
  stock.Feed(std::span(tokens).first(count));
  result.rotation_error = RelativeError(logits, stock.Feed(std::span(tokens).last(1)));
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

  const Plan plan = MakePlan(
      model, {.method = std::string(kWholeMethod), .key_type = options.key_type, .value_type = options.value_type});
  CheckForks(model, plan, options, observer, result);
  CheckRotation(model, plan.shape, options, result);
  result.same_bits = HasSameBits(
      model, options, TestTokens(model, options.text, std::min(kSameBitsTokens, result.prefill + result.steps)),
      observer.stop);
  result.error = std::max({result.fork_error, result.batch_error, result.rotation_error.value_or(0)});
  Sequence session(plan);
  session.cache.images().Expect(images);
  Reference stock(model, options, tokens.size(), result.stock_error);
  for (size_t done = 0; done < tokens.size();) {
    size_t count = std::clamp<size_t>(SaturatingSub(result.prefill, done), 1, model.engine().micro_batch());
    // Stock predicts nothing after an image, so a batch takes them all and the next token.
    if (done + count > among.begin && done <= among.end) count = std::max(count, among.end + 1 - done);
    const auto batch = std::span(tokens).subspan(done, count);
    Drive(Prefiller(session).Append(batch), observer.stop);
    Raise(result.error, session.logits, stock.Feed(batch, &images));
    done += count;
    if (observer.on_progress) observer.on_progress(done, tokens.size());
  }
  const bool is_exact = model.engine().HasF32Weights() && model.info().gpus.empty() &&
                        options.key_type == CacheType::kF32 && options.value_type == CacheType::kF32;
  result.tolerance = is_exact ? kExactTolerance : std::max(kExactTolerance, kNoiseMargin * result.stock_error);
  if (result.tolerance >= 1 && result.error > kExactTolerance && Peer(model, options) == CacheType::kF16)
    throw Error("stock llama.cpp's own modes give unrelated logits here, so there is nothing to compare with.");
  return result;
}

}  // namespace kvsift

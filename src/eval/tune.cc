#include "kvsift/tune.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/advice.h"

namespace kvsift {
namespace {

constexpr size_t kLeastTuningTokens = 512;

/// Below this score, the full cache's own mistakes would swamp the comparison.
constexpr double kLeastFullScore = 50;

/// With a stand-in for the text, so that the options can be checked before that is read.
EvalOptions Trials(const TuneOptions& options) {
  EvalOptions trials{.tasks = {.names = {"niah_multikey_1"},
                               .samples = options.samples,
                               .questions = 4,
                               .seed = options.seed,
                               .haystack = "."},
                     .methods = options.methods,
                     .prompt = options.prompt,
                     .max_tokens = 16,
                     .baselines = false};
  if (trials.methods.empty()) trials.methods.assign(kMethodsToTune.begin(), kMethodsToTune.end());
  if (options.kv_memory) trials.kv_memories = {*options.kv_memory};
  if (options.quality) trials.ratios = {0.25, 0.5, 0.75, 0.875};
  return trials;
}

/// Leaves out those of the usual methods that this model or this little memory rules out. If that is all of them, the
/// evaluation says why.
void KeepUsable(const Model& model, EvalOptions& trials) {
  std::vector<std::string> usable = trials.methods;
  std::erase_if(usable, [&](const std::string& method) {
    EvalOptions alone = trials;
    alone.methods = {method};
    try {
      const Evaluation checked(model, alone);
      return false;
    } catch (const InputError&) {
      return true;
    }
  });
  if (!usable.empty()) trials.methods = usable;
}

std::string ShellWord(std::string_view text) {
  if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos)
    return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

}  // namespace

void TuneOptions::Validate() const {
  if (kv_memory.has_value() == quality.has_value())
    throw InputError("give one target: --kv-memory SIZE or --quality SHARE.");
  const bool quality_is_valid = !quality || (*quality > 0 && *quality <= 1);
  if (!quality_is_valid)
    throw InputError(Cat("--quality is a share of the full cache's score, above 0 and at most 1, got ", *quality, "."));
  Trials(*this).Validate();
}

std::string Tuning::Flags() const {
  return Cat("--method ", ShellWord(choice.setup.method), choice.setup.size.empty() ? "" : " ", choice.setup.size);
}

Tuning Tune(const Model& model, std::string_view text, const TuneOptions& options, const Observer& observer) {
  options.Validate();
  const size_t tokens = model.Tokenize(text).size();
  if (tokens < kLeastTuningTokens)
    throw InputError(Cat("tuning needs a text of at least ", kLeastTuningTokens, " tokens, got ", tokens, "."));
  EvalOptions trials = Trials(options);
  trials.tasks.haystack = text;
  // The facts, the question and the answer come on top of the text.
  trials.tasks.lengths = {options.length > 0 ? options.length : std::min(tokens + 256, model.info().context)};
  if (options.methods.empty()) KeepUsable(model, trials);
  const EvalReport report = Evaluation(model, trials).Run(observer);

  const EvalRow& full = report.rows[0];
  const bool by_rouge_l = full.score < kLeastFullScore;
  const auto quality = [&](const EvalRow& row) {
    return by_rouge_l ? row.rouge_l.value_or(0) / 100 : row.score / full.score;
  };
  // Savings are compared in steps of 5%, so that page rounding does not outrank quality.
  const auto rank = [&](const EvalRow& row) {
    const double saving = options.quality ? std::round(20 * (1 - row.memory_share)) : 0;
    return std::tuple(saving, std::min(quality(row), 1.0), row.rouge_l, row.drafts.acceptance());
  };
  const EvalRow* choice = nullptr;
  std::set<std::string> fallen_short;
  for (const EvalRow& row : report.rows) {
    if (row.task != "mean" || &row == &full) continue;
    // A pass after a failure at a milder ratio is luck.
    if (quality(row) < options.quality.value_or(0) - 1e-9) fallen_short.insert(row.setup.method);
    if (!fallen_short.contains(row.setup.method) && (choice == nullptr || rank(row) > rank(*choice))) choice = &row;
  }
  if (choice == nullptr) choice = &full;
  return {*choice, quality(*choice), by_rouge_l, report};
}

}  // namespace kvsift

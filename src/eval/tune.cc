#include "kvsift/tune.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/advice.h"
#include "methods/expression.h"
#include "runtime/engine.h"

namespace kvsift {
namespace {

constexpr size_t kLeastTuningTokens = 512;

/// Below this score, the full cache's own mistakes would swamp the comparison.
constexpr double kLeastFullScore = 50;

/// Of the full cache, as limits. A ratio would cut only after the whole cache had been held.
constexpr std::array kSharesToTry = {0.75, 0.5, 0.25, 0.125};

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
  return trials;
}

/// Those of its methods that this model and this little memory allow.
std::vector<std::string> UsableMethods(const Model& model, const EvalOptions& trials) {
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
  return usable;
}

/// To whole mebibytes, where that changes little.
size_t Rounded(size_t bytes) {
  constexpr size_t kMebibyte = size_t{1} << 20;
  return bytes < 8 * kMebibyte ? bytes : RoundDown(bytes, kMebibyte);
}

double QualityOf(const EvalRow& row, const EvalRow& full) {
  return full.score < kLeastFullScore ? row.rouge_l.value_or(0) / 100 : row.score / full.score;
}

bool Reaches(const EvalRow& row, const EvalRow& full, double quality) { return QualityOf(row, full) >= quality - 1e-9; }

/// Halves the limit for as long as any method keeps the quality. A pass after a failure with more memory is luck.
EvalReport TryLessAndLess(const Model& model, EvalOptions trials, double quality, const Observer& observer) {
  const auto full_bytes = static_cast<double>(model.engine().facts().FullBytes(trials.tasks.lengths[0]));
  std::vector<std::string> methods;
  for (const std::string& list : trials.methods)
    std::ranges::transform(ParseExpressions(list), std::back_inserter(methods),
                           [](const Expression& one) { return ToString(one); });
  EvalReport report;
  for (const double share : kSharesToTry) {
    trials.kv_memories = {Rounded(static_cast<size_t>(share * full_bytes))};
    trials.methods = methods;
    // If none can run at all, the evaluation says why.
    if (const auto usable = UsableMethods(model, trials); !usable.empty()) {
      trials.methods = usable;
    } else if (!report.rows.empty()) {
      break;
    }
    const EvalReport stage = Evaluation(model, trials).Run(observer);
    const EvalRow& full = stage.rows[0];
    if (report.rows.empty()) report = {stage.setup, stage.samples_done, stage.samples};
    methods.clear();
    for (const EvalRow& row : stage.rows) {
      if (row.setup != full.setup || share == kSharesToTry[0]) report.rows.push_back(row);
      if (row.task == "mean" && !row.setup.size.empty() && Reaches(row, full, quality))
        methods.push_back(row.setup.method);
    }
  }
  return report;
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
  if (options.kv_memory && options.methods.empty()) {
    if (const auto usable = UsableMethods(model, trials); !usable.empty()) trials.methods = usable;
  }
  const EvalReport report = options.quality ? TryLessAndLess(model, trials, *options.quality, observer)
                                            : Evaluation(model, trials).Run(observer);

  const EvalRow& full = report.rows[0];
  // Savings are compared in steps of 5%, so that page rounding does not outrank quality.
  const auto rank = [&](const EvalRow& row) {
    const double saving = options.quality ? std::round(20 * (1 - row.peak_share.value_or(1))) : 0;
    return std::tuple(saving, std::min(QualityOf(row, full), 1.0), row.rouge_l, row.drafts.acceptance());
  };
  const EvalRow* choice = nullptr;
  for (const EvalRow& row : report.rows) {
    if (row.task != "mean" || &row == &full) continue;
    if (options.quality && (!Reaches(row, full, *options.quality) || row.peak_share >= full.peak_share)) continue;
    if (choice == nullptr || rank(row) > rank(*choice)) choice = &row;
  }
  if (choice == nullptr) choice = &full;
  return {*choice, QualityOf(*choice, full), full.score < kLeastFullScore, report};
}

}  // namespace kvsift

#include "eval/tasks/catalogue.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "base/strings.h"
#include "eval/tasks/generators.h"
#include "kvsift/error.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

constexpr size_t kMaxSamples = 100'000;
constexpr size_t kMaxQuestions = 64;

/// A random question's own documents may be too long, and then another is drawn.
constexpr size_t kDrawsPerSample = 20;

enum class Corpus : uint8_t { kNone, kProse, kProseIfGiven, kSquad, kHotpotQa };

struct Inputs {
  Haystack prose;
  QaCorpus squad;
  QaCorpus hotpotqa;
  std::map<Corpus, std::string> digests;
};

struct Request {
  std::shared_ptr<const Inputs> inputs;
  size_t length;
  std::optional<double> depth;
  size_t questions;
};

struct Task {
  std::string name;
  Corpus corpus;
  std::function<Sample(const Request&, size_t units, const Draws&)> make;
  bool takes_questions = false;
  bool is_hard = false;
};

Task Hard(std::string name, Sample (*make)(const Haystack&, size_t, Draws)) {
  return {.name = std::move(name),
          .corpus = Corpus::kProse,
          .make = [make](const Request& r, size_t n, const Draws& d) { return make(r.inputs->prose, n, d); },
          .is_hard = true};
}

Task Needles(std::string name, NeedleTask spec, bool takes_questions = false) {
  const auto make = [spec](const Request& request, size_t units, const Draws& draws) {
    NeedleTask task = spec;
    task.questions = request.questions;
    return MakeNeedles(task, request.inputs->prose, units, draws);
  };
  return {std::move(name), spec.filler == Filler::kProse ? Corpus::kProse : Corpus::kNone, make, takes_questions};
}

Sample GridNeedle(const Request& request, size_t units, const Draws& draws) {
  const Haystack& prose = request.inputs->prose;
  return MakeNeedles(
      {.filler = prose.empty() ? Filler::kNoise : Filler::kProse, .depth = request.depth.value_or(0) / 100}, prose,
      units, draws);
}

Sample Prose(const Request& request, size_t units, const Draws& draws) {
  return {request.inputs->prose.Excerpt(units, {}, draws), {}};
}

constexpr size_t kRulerTasks = 13;
constexpr size_t kSyntheticTasks = 11;

/// RULER's come first, and the two that need a data set end them.
const std::vector<Task>& Tasks() {
  using enum Filler;
  static const std::vector<Task> tasks = {
      Needles("niah_single_1", {kNoise}),
      Needles("niah_single_2", {kProse}),
      Needles("niah_single_3", {.filler = kProse, .value = Item::kUuid}),
      Needles("niah_multikey_1", {.filler = kProse, .keys = 4}, true),
      Needles("niah_multikey_2", {kNeedles}, true),
      Needles("niah_multikey_3", {kNeedles, Item::kUuid, Item::kUuid}, true),
      Needles("niah_multivalue", {.filler = kProse, .values = 4}),
      Needles("niah_multiquery", {.filler = kProse, .keys = 4, .keys_asked = 4}),
      {"vt", Corpus::kNone, [](const Request& /*r*/, size_t n, const Draws& d) { return MakeVariableTracking(n, d); }},
      {"cwe", Corpus::kNone,
       [](const Request& r, size_t n, const Draws& d) { return MakeCommonWords(r.length, n, d); }},
      {"fwe", Corpus::kNone,
       [](const Request& r, size_t n, const Draws& d) { return MakeFrequentWords(r.length, n, d); }},
      {"qa_1", Corpus::kSquad,
       [](const Request& r, size_t n, const Draws& d) { return MakeQa(r.inputs->squad, n, d); }},
      {"qa_2", Corpus::kHotpotQa,
       [](const Request& r, size_t n, const Draws& d) { return MakeQa(r.inputs->hotpotqa, n, d); }},
      {"needle", Corpus::kProseIfGiven, GridNeedle},
      {"facts", Corpus::kProse,
       [](const Request& r, size_t n, const Draws& d) { return MakeFacts(r.inputs->prose, n, d); }},
      {"passkey", Corpus::kNone, [](const Request& /*r*/, size_t n, const Draws& d) { return MakePasskey(n, d); }},
      Hard("extract", MakeExtraction),
      Hard("quote", MakeQuotation),
      Hard("instructions", MakeInstructions),
      Hard("turns", MakeTurns),
      {"perplexity", Corpus::kProse, Prose}};
  return tasks;
}

std::vector<const Task*> Chosen(const TaskOptions& options) {
  std::vector<std::string> known = {"ruler", "synthetic", "hard", "kl"};
  for (const Task& task : Tasks()) known.push_back(task.name);
  std::set<std::string> names;
  for (const std::string& given : options.names) {
    const std::string name = Lowercase(Trim(given));
    if (std::ranges::count(known, name) == 0) {
      throw InputError(Cat("unknown task ", Quote(given), ". Did you mean ", Quote(Nearest(name, known)),
                           "? There are ", Join(known, ", "), "."));
    }
    // One prediction of a text gives both figures.
    names.insert(name == "kl" ? "perplexity" : name);
  }
  std::vector<const Task*> chosen;
  for (size_t i = 0; i < Tasks().size(); ++i) {
    const bool is_in_group = (i < kRulerTasks && names.contains("ruler")) ||
                             (i < kSyntheticTasks && names.contains("synthetic")) ||
                             (Tasks()[i].is_hard && names.contains("hard"));
    if (is_in_group || names.contains(Tasks()[i].name)) chosen.push_back(&Tasks()[i]);
  }
  return chosen;
}

std::shared_ptr<const Inputs> ReadInputs(const TaskOptions& options) {
  auto inputs = std::make_shared<Inputs>(Inputs{Haystack(options.haystack), {}, {}, {}});
  inputs->digests = {{Corpus::kNone, ""},
                     {Corpus::kProse, Digest(options.haystack)},
                     {Corpus::kProseIfGiven, Digest(options.haystack)}};
  const auto read = [&](Corpus corpus, const std::string& path, auto parse) {
    if (path.empty()) return QaCorpus();
    const std::string text = ReadTextFile(path);
    inputs->digests[corpus] = Digest(text);
    return parse(text, path);
  };
  inputs->squad = read(Corpus::kSquad, options.squad, ParseSquad);
  inputs->hotpotqa = read(Corpus::kHotpotQa, options.hotpotqa, ParseHotpotQa);
  return inputs;
}

/// The sample with the most units that fits the length.
Sample Fit(const Task& task, const Request& request, const std::string& seed, const SampleSizer& size_of) {
  for (size_t attempt = 0; attempt < kDrawsPerSample; ++attempt) {
    const Draws draws(Cat(seed, ' ', attempt));
    const auto fits = [&](size_t units) {
      return units <= 4 * request.length && size_of(task.make(request, units, draws)) <= request.length;
    };
    if (!fits(1)) continue;
    size_t low = 1;
    while (fits(2 * low)) low *= 2;
    for (size_t step = low / 2; step > 0; step /= 2) low += fits(low + step) ? step : 0;
    Sample sample = task.make(request, low, draws);
    for (Question& question : sample.questions) question.task = task.name;
    return sample;
  }
  throw InputError("the task needs a greater --length.");
}

}  // namespace

void ValidateTasks(const TaskOptions& options) {
  for (const Task* task : Chosen(options)) {
    const auto require = [&](Corpus corpus, std::string_view given, std::string_view what) {
      if (task->corpus == corpus && Trim(given).empty())
        throw InputError(Cat("the task ", task->name, " needs ", what, "."));
    };
    require(Corpus::kProse, options.haystack, "some long prose: give --haystack FILE");
    require(Corpus::kSquad, options.squad,
            "SQuAD 2.0: give --squad dev-v2.0.json. --task synthetic is RULER without it");
    require(Corpus::kHotpotQa, options.hotpotqa, "HotpotQA: give --hotpotqa hotpot_dev_distractor_v1.json");
  }
  if (options.names.empty() && options.data.empty())
    throw InputError("name something to measure, with --task or --data.");
  if (options.lengths.empty() || options.depths.empty())
    throw InputError("give at least one --length and one --depth.");
  if (options.samples < 1 || options.samples > kMaxSamples / (options.lengths.size() * options.depths.size())) {
    throw InputError(
        Cat("--samples must be at least 1, and times the lengths and the depths at most ", kMaxSamples, "."));
  }
  if (options.questions < 1 || options.questions > kMaxQuestions)
    throw InputError(Cat("--questions must be from 1 to ", kMaxQuestions, "."));
  if (!std::ranges::all_of(options.depths, [](double depth) { return depth >= 0 && depth <= 100; })) {
    throw InputError("a --depth is a percentage, from 0 to 100.");
  }
}

std::vector<SampleSource> GeneratedSamples(const TaskOptions& options, const SampleSizer& size_of) {
  const std::shared_ptr<const Inputs> inputs = ReadInputs(options);
  std::vector<std::pair<const Task*, Request>> cells;
  for (const Task* task : Chosen(options)) {
    for (const size_t length : std::set(options.lengths.begin(), options.lengths.end())) {
      std::set<std::optional<double>> depths = {std::nullopt};
      if (task->name == "needle") depths = {options.depths.begin(), options.depths.end()};
      for (const std::optional<double> depth : depths)
        cells.push_back({task, {inputs, length, depth, task->takes_questions ? options.questions : 1}});
    }
  }
  std::vector<SampleSource> sources;
  for (size_t index = 0; index < options.samples; ++index) {
    for (const auto& cell : cells) {
      const Task* task = cell.first;
      const Request& request = cell.second;
      const std::string seed =
          Cat(task->name, ' ', request.length, ' ', request.depth.value_or(-1), ' ', options.seed, ' ', index);
      sources.push_back({.id = Cat(seed, ' ', request.questions, ' ', inputs->digests.at(task->corpus)),
                         .origin = Cat(task->name, " at ", request.length, " tokens"),
                         .length = request.length,
                         .depth = request.depth,
                         .is_checked = index == 0,
                         .make = [task, request, seed, size_of] { return Fit(*task, request, seed, size_of); }});
    }
  }
  return sources;
}

}  // namespace kvsift

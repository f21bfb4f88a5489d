#include <algorithm>
#include <functional>
#include <iterator>
#include <set>
#include <utility>

#include "base/json.h"
#include "base/strings.h"
#include "eval/quality/grading.h"
#include "eval/quality/own_prompts.h"
#include "eval/quality/summary.h"
#include "eval/tasks/catalogue.h"
#include "eval/tasks/dataset.h"
#include "kvsift/system.h"
#include "kvsift/text.h"
#include "platform/atomic_file.h"

namespace kvsift {
namespace {

constexpr size_t kMaxShards = 100'000;

/// Each question gets a context of its own, which ends with it.
Sample WithQuestionInContext(const Sample& sample, size_t index) {
  Question question = sample.questions[index];
  const std::string text = std::exchange(question.text, "");
  return {Cat(Trim(sample.context), "\n\n", Trim(text)), {question}, sample.images, sample.history};
}

std::string ModelIdentity(const Model& model, Coverage coverage) {
  return model.engine().fingerprint(coverage) + model.engine().ProjectorIdentity(coverage);
}

}  // namespace

struct Evaluation::Trials {
  Trials(const Model& loaded, const EvalOptions& given)
      : model(loaded), options(given), prompter(loaded, given), contenders(ListContenders(loaded, given)) {}

  void ListSources();
  /// The sample, or one for each of its questions if they are to be compressed too.
  std::vector<Sample> Parts(const SampleSource& source) const;
  void Check(const SampleSource& source) const;
  bool IsOwn(size_t index) const { return index % options.shards == options.shard - 1; }
  std::vector<const Contender*> Missing(const SampleSource& source, const Journal& journal) const;
  void RunSample(const SampleSource& source, Journal& journal, const std::stop_token& stop,
                 const std::function<void()>& on_trial) const;
  /// Returns the full cache's answers and usage.
  Response RunSharedPrompts(const SampleSource& source, std::span<const Contender* const> missing,
                            const std::stop_token& stop, const std::function<void(const Trial&)>& add) const;
  Json Conditions() const;
  Json Setup() const;

  Model model;
  EvalOptions options;
  Prompter prompter;
  std::vector<Contender> contenders;
  std::vector<SampleSource> sources;
};

void Evaluation::Trials::ListSources() {
  for (const size_t length : options.tasks.lengths) {
    if (options.tasks.names.empty() || length <= model.info().context) continue;
    throw InputError(Cat("--length ", length, " is longer than the context of ", model.info().context, "."));
  }
  std::set<std::string> ids;
  for (const std::string& path : options.tasks.data) {
    for (SampleSource& source : ParseDataset(ReadTextFile(path, kMaxDataBytes), path, options.prompt.answer_prefix)) {
      if (ids.insert(source.id).second) sources.push_back(std::move(source));
    }
  }
  if (const std::optional<size_t> longest = options.tasks.longest; longest && !sources.empty()) {
    std::erase_if(sources, [&](const SampleSource& source) { return prompter.SizeOf(source.make()) > *longest; });
    if (sources.empty()) throw InputError(Cat("every sample of --data has more than --longest ", *longest, " tokens."));
  }
  std::ranges::move(GeneratedSamples(options.tasks, [this](const Sample& sample) { return prompter.SizeOf(sample); }),
                    std::back_inserter(sources));
}

std::vector<Sample> Evaluation::Trials::Parts(const SampleSource& source) const {
  const Sample sample = source.make();
  if (!options.query_aware || sample.questions.empty()) return {sample};
  std::vector<Sample> parts;
  parts.reserve(sample.questions.size());
  for (size_t i = 0; i < sample.questions.size(); ++i) parts.push_back(WithQuestionInContext(sample, i));
  return parts;
}

void Evaluation::Trials::Check(const SampleSource& source) const {
  try {
    for (const Contender& contender : contenders) {
      if (contender.has_own_prompt()) CheckOwnPrompt(source.make(), contender);
    }
    for (const Sample& part : Parts(source)) {
      const Prompt prompt = prompter.Make(part);
      for (const Contender& contender : contenders) Responder::Check(prompt, contender);
    }
  } catch (const InputError& error) {
    throw InputError(Cat(source.origin, ": ", error.what()));
  }
}

std::vector<const Contender*> Evaluation::Trials::Missing(const SampleSource& source, const Journal& journal) const {
  std::vector<const Contender*> missing;
  for (const Contender& contender : contenders) {
    if (journal.Find(source.id, contender.setup) == nullptr) missing.push_back(&contender);
  }
  return missing;
}

void Evaluation::Trials::RunSample(const SampleSource& source, Journal& journal, const std::stop_token& stop,
                                   const std::function<void()>& on_trial) const {
  std::vector<const Contender*> missing = Missing(source, journal);
  if (missing.empty()) return;
  const auto others = std::ranges::stable_partition(missing, std::not_fn(&Contender::has_own_prompt));
  const auto add = [&](const Trial& trial) {
    journal.Add(trial);
    on_trial();
  };
  const Response full = RunSharedPrompts(source, {missing.begin(), others.begin()}, stop, add);
  if (others.empty()) return;
  const Sample sample = source.make();
  for (const Contender* contender : others) {
    const Response response = RespondWithOwnPrompt(model, options, prompter, sample, *contender, full.usage, stop);
    add({source.id, contender->setup, response.usage, false, Grade(sample, {}, response, full)});
  }
}

Response Evaluation::Trials::RunSharedPrompts(const SampleSource& source, std::span<const Contender* const> missing,
                                              const std::stop_token& stop,
                                              const std::function<void(const Trial&)>& add) const {
  // The others are graded against the full cache, whose logits no journal holds.
  std::vector<const Contender*> coming(missing.begin(), missing.end());
  coming.push_back(contenders.data());
  const bool keeps_bits =
      std::ranges::any_of(contenders, [](const Contender& one) { return one.plan && one.plan->spill; });
  std::vector<Trial> made(missing.size());
  Response all_full;
  const std::vector<Sample> parts = Parts(source);
  for (const Sample& part : parts) {
    const Prompt prompt = prompter.Make(part);
    Responder responder(model, prompt, prompter.turn_end(), coming, keeps_bits, stop);
    const Response full = responder.Respond(contenders[0]);
    all_full.usage = full.usage;
    std::ranges::copy(full.answers, std::back_inserter(all_full.answers));
    for (size_t i = 0; i < missing.size(); ++i) {
      const Response response = missing[i] == contenders.data() ? full : responder.Respond(*missing[i]);
      Trial& trial = made[i];
      const Drafts drafts = trial.usage.drafts + response.usage.drafts;
      trial = {source.id, missing[i]->setup, response.usage, trial.is_truncated || prompt.is_truncated,
               std::move(trial.outcomes)};
      trial.usage.drafts = drafts;
      trial.usage.saw_question = trial.usage.saw_question || (options.query_aware && !prompt.turns.empty());
      std::ranges::move(Grade(part, prompt, response, full), std::back_inserter(trial.outcomes));
      if (&part == &parts.back()) add(trial);
    }
  }
  return all_full;
}

Json Evaluation::Trials::Conditions() const {
  const Compression& compression = options.compression;
  Json conditions = {{"model", ModelIdentity(model, Coverage::kWhole)},
                     {"ctx_size", model.info().context},
                     {"chunk", OrNull(compression.chunk)},
                     {"min_tokens", compression.min_tokens},
                     {"compat", compression.compat == Compat::kKvpress ? "kvpress" : "none"},
                     {"cache_type_k", CacheTypeName(compression.key_type)},
                     {"cache_type_v", CacheTypeName(compression.value_type)},
                     {"system_prompt", options.prompt.system},
                     {"chat_template", options.prompt.chat_template},
                     {"jinja", OrNull(options.prompt.jinja)},
                     {"chat_template_kwargs",
                      options.prompt.template_arguments.empty() ? Json() : Json(options.prompt.template_arguments)},
                     {"predict", OrNull(options.max_tokens)},
                     {"query_aware", options.query_aware}};
  return conditions;
}

Json Evaluation::Trials::Setup() const {
  const TaskOptions& tasks = options.tasks;
  Json setup = {
      {"kvsift", KVSIFT_VERSION}, {"model_name", model.info().name}, {"architecture", model.info().architecture}};
  setup.update(Conditions());
  setup.update({{"tasks", tasks.names},
                {"lengths", tasks.lengths},
                {"depths", tasks.depths},
                {"samples", tasks.samples},
                {"questions", tasks.questions},
                {"seed", tasks.seed},
                {"haystack", tasks.haystack.empty() ? Json() : Json(Digest(tasks.haystack))},
                {"squad", tasks.squad},
                {"hotpotqa", tasks.hotpotqa},
                {"data", tasks.data},
                {"longest", OrNull(tasks.longest)},
                {"answer_prefix", options.prompt.answer_prefix},
                {"truncate", options.truncates},
                {"min_full_score", options.least_full_score},
                {"threads", model.info().threads},
                {"ubatch_size", model.engine().micro_batch()},
                {"kernels", DescribeSystem().kernels},
                {"ggml_features", DescribeSystem().ggml_features}});
  return setup;
}

void EvalOptions::Validate() const {
  ValidateTasks(tasks);
  ListCompressions(*this);
  if (shard < 1 || shard > shards || shards > kMaxShards) {
    throw InputError(
        Cat("--shard must be I/N, with I from 1 to N and N at most ", kMaxShards, ", got ", shard, "/", shards, "."));
  }
  if (max_tokens == 0) throw InputError("-n must be at least 1.");
  if (!(least_full_score >= 0 && least_full_score <= 100)) throw InputError("--min-full-score must be from 0 to 100.");
}

Evaluation::Evaluation(const Model& model, const EvalOptions& options) {
  options.Validate();
  trials_ = std::make_unique<Trials>(model, options);
  trials_->ListSources();
  for (const SampleSource& source : trials_->sources) {
    if (source.is_checked) trials_->Check(source);
  }
}

Evaluation::Evaluation(Evaluation&&) noexcept = default;
Evaluation::~Evaluation() = default;

size_t Evaluation::samples() const { return trials_->sources.size(); }

void Evaluation::WriteSamples(const std::string& path) const {
  const AtomicFile file(path);
  std::string lines;
  for (size_t index = 0; index < trials_->sources.size(); ++index) {
    if (trials_->IsOwn(index)) lines += DatasetLines(trials_->sources[index].make());
  }
  file.Commit(lines);
}

EvalReport Evaluation::Run(const Observer& observer) const {
  const Trials& trials = *trials_;
  const EvalOptions& options = trials.options;
  Journal journal(options.folder, DumpJson(trials.Conditions()), options.shard, options.shards,
                  [&](const std::string& saved) { return saved == ModelIdentity(trials.model, CoverageOf(saved)); });
  size_t total = 0;
  for (size_t index = 0; index < trials.sources.size(); ++index)
    total += trials.IsOwn(index) ? trials.Missing(trials.sources[index], journal).size() : 0;
  size_t done = 0;
  const auto report_progress = [&] {
    if (observer.on_progress && total > 0) observer.on_progress(done++, total);
  };
  report_progress();
  for (size_t index = 0; index < trials.sources.size(); ++index) {
    if (trials.IsOwn(index)) trials.RunSample(trials.sources[index], journal, observer.stop, report_progress);
  }

  journal.Refresh();
  std::vector<EvalSetup> setups(trials.contenders.size());
  std::ranges::transform(trials.contenders, setups.begin(), &Contender::setup);
  EvalReport report = Summarize(journal, trials.sources, setups, options.least_full_score);
  report.setup = DumpJson(trials.Setup());
  if (options.folder.empty()) return report;
  AtomicFile(options.folder + "/report.json").Commit(report.Json());
  AtomicFile(options.folder + "/report.csv").Commit(report.Csv());
  AtomicFile(options.folder + "/report.svg").Commit(report.Curves());
  AtomicFile(options.folder + "/report.html").Commit(report.Html());
  return report;
}

}  // namespace kvsift

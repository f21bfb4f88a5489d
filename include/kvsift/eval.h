#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvsift/document.h"

namespace kvsift {

inline constexpr size_t kMaxDataBytes = size_t{1} << 30;

/// What an evaluation asks of the model.
struct TaskOptions {
  /// RULER's tasks by name, "ruler" for all 13, or "synthetic" for the 11 that need no data set; "needle", "facts",
  /// "passkey", "perplexity" and "kl"; "extract", "quote", "instructions" and "turns", or "hard" for those four.
  std::vector<std::string> names;
  std::vector<size_t> lengths = {4096};               ///< Tokens in a generated sample, with room for its answer.
  std::vector<double> depths = {0, 25, 50, 75, 100};  ///< Where "needle" plants its fact, in percent.
  size_t samples = 10;                                ///< Per generated task, length and depth.
  size_t questions = 1;                               ///< Keys asked for, one by one, in each niah_multikey sample.
  uint32_t seed = 1;
  std::string haystack;                ///< Prose, for the tasks that hide facts in it or predict it.
  std::string squad;                   ///< The path of SQuAD 2.0's JSON, for qa_1.
  std::string hotpotqa;                ///< The path of HotpotQA's, for qa_2.
  std::vector<std::string> data;       ///< Paths of JSONL files with LongBench's fields or L-Eval's.
  std::optional<size_t> longest = {};  ///< Samples of `data` with more tokens than this are left out.
};

struct EvalOptions {
  TaskOptions tasks;
  /// Expressions, or lists of them with commas. Each runs at every size, unless its parameters set one. The full cache
  /// always runs. Empty takes the default of those that evict.
  std::vector<std::string> methods;
  std::vector<double> ratios;  ///< With no size at all, each method takes its own default.
  std::vector<size_t> budgets;
  std::vector<size_t> kv_memories;
  Compression compression;           ///< The rest of the set-up. Its method and size are not used.
  PromptOptions prompt;              ///< Its answer prefix serves where a line of data has none.
  std::optional<size_t> max_tokens;  ///< In place of each task's limit on its answers.
  bool query_aware = false;          ///< Compress each question with its context.
  bool truncates = false;            ///< Cut the middle out of a context that is too long, rather than refuse it.
  bool baselines = true;             ///< Also run stock llama.cpp with its q8_0 and q4_0 caches.
  double least_full_score = 0;       ///< A task on which the full cache scores below this is left out of the mean.
  size_t shard = 1;                  ///< This run takes every `shards`th sample, from number `shard` on.
  size_t shards = 1;
  /// Where results are written as they come, and where earlier runs and other shards left theirs. May be empty.
  std::string folder;
  /// Also ask each question with no document. A task is then in the mean only if the full cache clearly beats that.
  bool closed_book = false;

  /// Throws InputError for any fault that shows without a model.
  void Validate() const;
};

/// One way to hold the cache.
struct EvalSetup {
  std::string method;  ///< An expression, "none" for the full cache, "stock q8_0", "stock q4_0" or "no document".
  std::string size;    ///< Its flags, such as "--ratio 0.5"; empty if it has none.

  bool operator==(const EvalSetup&) const = default;
};

struct Interval {
  double low;
  double high;
};

/// A set-up's result on one task.
struct EvalRow {
  EvalSetup setup;
  std::string task;  ///< "mean" is the plain mean of the tasks that are scored from 0 to 100.
  std::string metric;
  size_t length = 0;            ///< 0 for given data, and for the mean.
  std::optional<double> depth;  ///< Only in the cells of the needle grid.
  size_t contexts = 0;
  size_t questions = 0;
  double score = 0;                  ///< From 0 to 100, but for "perplexity" and "kl" (in nats).
  std::optional<Interval> interval;  ///< Of 95%. Questions on one context are not taken to be independent.
  double full_score = 0;             ///< The full cache's on the same samples.
  std::optional<double> rouge_l;     ///< Of its answers against the full cache's, from 0 to 100.
  double tokens = 0;                 ///< This and the next are means over the contexts, after compression.
  double bytes = 0;
  double memory_share = 0;  ///< `bytes` over those of llama.cpp's f16 cache.
  double removed = 0;       ///< The fraction of entries.
  size_t chunk = 0;         ///< Tokens between compressions; 0 is once.
  bool saw_question = false;
  size_t truncated = 0;  ///< Contexts that were shortened.
  Drafts drafts = {};  ///< Where they are verified, their acceptance is the drafting method's quality, with no labels.
  /// The most that it took while reading and answering, over llama.cpp's f16 cache. Unset if a trial does not say.
  std::optional<double> peak_share = {};
  /// Of 95%, for `score` less `full_score`, paired by question. It needs two contexts, and a score from 0 to 100.
  std::optional<Interval> difference = {};
  /// With EvalOptions::closed_book: whether the full cache beats "no document" on this task, by that interval.
  std::optional<bool> needs_document = {};
};

struct EvalReport {
  std::string setup;  ///< A JSON object with the model and every option.
  size_t samples_done = 0;
  size_t samples = 0;  ///< More than are done, until every shard has finished.
  std::vector<EvalRow> rows;
  std::vector<EvalRow> needle_grid;

  std::string Table() const;  ///< In Markdown.
  std::string Json() const;
  std::string Csv() const;
  std::string Curves() const;  ///< The first task's quality against memory, as SVG.
  std::string Html() const;    ///< One page that loads nothing else.
};

/// Measures how well methods answer. Each context is read once, for all the methods that compress after reading.
/// Use it from one thread at a time.
class Evaluation {
 public:
  /// Reads and checks all the inputs, and does not run the model. Throws InputError; a bad line is named by its number.
  Evaluation(const Model& model, const EvalOptions& options);
  Evaluation(Evaluation&&) noexcept;
  ~Evaluation();

  /// In all shards together.
  size_t samples() const;

  /// Writes this shard's questions as JSONL that TaskOptions::data takes.
  void WriteSamples(const std::string& path) const;

  /// Runs whatever of this shard the folder lacks, and writes report.json, .csv, .svg and .html there. Progress counts
  /// set-ups on samples. After an exception or a kill, another run with the same folder goes on from there.
  EvalReport Run(const Observer& observer = {}) const;

 private:
  struct Trials;
  std::unique_ptr<Trials> trials_;
};

}  // namespace kvsift

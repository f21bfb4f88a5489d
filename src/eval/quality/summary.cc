#include "eval/quality/summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/strings.h"
#include "eval/quality/intervals.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// One row in the making.
class Tally {
 public:
  explicit Tally(EvalRow row) : row_(std::move(row)) {}

  void Add(const Trial& trial, const Outcome& outcome, const Outcome& full) {
    if (std::exchange(last_, &trial) != &trial) {
      groups_.emplace_back();
      differences_.emplace_back();
      row_.tokens += static_cast<double>(trial.usage.tokens);
      row_.bytes += static_cast<double>(trial.usage.bytes);
      row_.removed += trial.usage.removed;
      row_.truncated += trial.is_truncated ? 1 : 0;
      row_.drafts = row_.drafts + trial.usage.drafts;
      row_.chunk = trial.usage.chunk;
      row_.saw_question = trial.usage.saw_question;
      full_bytes_ += static_cast<double>(trial.usage.full_bytes);
      peak_bytes_ += static_cast<double>(trial.usage.peak_bytes);
      has_peaks_ = has_peaks_ && trial.usage.peak_bytes > 0;
    }
    groups_.back().push_back(outcome.value);
    differences_.back().push_back(100 * (outcome.value - full.value));
    ++row_.questions;
    is_in_nats_ = outcome.is_in_nats();
    if (outcome.rouge_l) row_.rouge_l = row_.rouge_l.value_or(0) + *outcome.rouge_l;
  }

  EvalRow Row() const {
    EvalRow row = row_;
    row.contexts = groups_.size();
    row.memory_share = full_bytes_ > 0 ? row.bytes / full_bytes_ : 0;
    if (has_peaks_ && full_bytes_ > 0) row.peak_share = peak_bytes_ / full_bytes_;
    for (double* sum : {&row.tokens, &row.bytes, &row.removed}) *sum /= static_cast<double>(row.contexts);
    if (row.rouge_l) *row.rouge_l *= 100 / static_cast<double>(row.questions);
    const auto shown = [&](double value) {
      if (!is_in_nats_) return 100 * value;
      return row.task == "kl" ? std::max(value, 0.0) : std::exp(std::min(value, 700.0));
    };
    row.score = shown(MeanOf(groups_));
    const std::optional<Interval> interval = is_in_nats_ ? MeanInterval(groups_) : ShareInterval(groups_);
    if (interval) row.interval = {shown(interval->low), shown(interval->high)};
    if (const std::optional<Interval> paired = MeanInterval(differences_); paired && !is_in_nats_)
      row.difference = {std::max(paired->low, -100.0), std::min(paired->high, 100.0)};
    return row;
  }

 private:
  EvalRow row_;
  Groups groups_;
  Groups differences_;  // From the full cache, in points.
  double full_bytes_ = 0;
  double peak_bytes_ = 0;
  bool has_peaks_ = true;
  bool is_in_nats_ = false;
  const Trial* last_ = nullptr;
};

/// A set-up's rows by task and length, in the order in which they first come; or else the cells of the needle grid.
std::vector<EvalRow> RowsOf(const Journal& journal, std::span<const SampleSource* const> done, const EvalSetup& setup,
                            const EvalSetup& full_setup, bool is_grid) {
  std::vector<Tally> tallies;
  std::map<std::tuple<std::string, std::string, size_t, std::optional<double>>, size_t> places;
  for (const SampleSource* source : done) {
    if (is_grid && !source->depth) continue;
    const std::optional<double> depth = is_grid ? source->depth : std::nullopt;
    const Trial& trial = *journal.Find(source->id, setup);
    const std::vector<Outcome>& full = journal.Find(source->id, full_setup)->outcomes;
    if (full.size() != trial.outcomes.size())
      throw InputError(Cat(source->origin, ": its trials differ in their questions. Use another --output."));
    for (size_t index = 0; const Outcome& outcome : trial.outcomes) {
      const auto [place, is_new] =
          places.try_emplace({outcome.task, outcome.metric, source->length, depth}, tallies.size());
      if (is_new)
        tallies.emplace_back(EvalRow{
            .setup = setup, .task = outcome.task, .metric = outcome.metric, .length = source->length, .depth = depth});
      tallies[place->second].Add(trial, outcome, full[index++]);
    }
  }
  std::vector<EvalRow> rows(tallies.size());
  std::ranges::transform(tallies, rows.begin(), &Tally::Row);
  return rows;
}

/// The interval of the rows' mean, whose errors add as independent ones do. Every row must have its own.
std::optional<Interval> IntervalOfMean(std::span<const EvalRow> rows, std::optional<Interval> EvalRow::* field,
                                       double (*centre_of)(const EvalRow&)) {
  const auto count = static_cast<double>(rows.size());
  double mean = 0;
  Interval reach{};
  for (const EvalRow& row : rows) {
    const std::optional<Interval>& own = row.*field;
    if (!own) return std::nullopt;
    const double centre = centre_of(row);
    mean += centre / count;
    reach = {std::hypot(reach.low, (centre - own->low) / count), std::hypot(reach.high, (own->high - centre) / count)};
  }
  return Interval{mean - reach.low, mean + reach.high};
}

/// The tasks count alike.
std::optional<EvalRow> MeanRow(std::vector<EvalRow> rows, double least_full_score) {
  std::erase_if(rows, [&](const EvalRow& row) {
    return !row.rouge_l || row.full_score < least_full_score || row.needs_document == false;
  });
  if (rows.empty()) return std::nullopt;
  EvalRow mean{.setup = rows[0].setup,
               .task = "mean",
               .metric = "mean",
               .chunk = rows[0].chunk,
               .saw_question = rows[0].saw_question};
  const auto count = static_cast<double>(rows.size());
  mean.peak_share = 0;
  for (const EvalRow& row : rows) {
    mean.contexts += row.contexts;
    mean.questions += row.questions;
    mean.truncated += row.truncated;
    mean.drafts = mean.drafts + row.drafts;
    for (double EvalRow::* field : {&EvalRow::score, &EvalRow::full_score, &EvalRow::tokens, &EvalRow::bytes,
                                    &EvalRow::memory_share, &EvalRow::removed}) {
      mean.*field += row.*field / count;
    }
    mean.rouge_l = mean.rouge_l.value_or(0) + row.rouge_l.value_or(0) / count;
    if (!row.peak_share) mean.peak_share.reset();
    if (mean.peak_share) *mean.peak_share += row.peak_share.value_or(0) / count;
  }
  mean.interval = IntervalOfMean(rows, &EvalRow::interval, [](const EvalRow& row) { return row.score; });
  mean.difference =
      IntervalOfMean(rows, &EvalRow::difference, [](const EvalRow& row) { return row.score - row.full_score; });
  return mean;
}

}  // namespace

EvalReport Summarize(const Journal& journal, std::span<const SampleSource> sources, std::span<const EvalSetup> setups,
                     double least_full_score) {
  std::vector<const SampleSource*> done;
  for (const SampleSource& source : sources) {
    if (std::ranges::all_of(setups, [&](const EvalSetup& setup) { return journal.Find(source.id, setup) != nullptr; }))
      done.push_back(&source);
  }
  EvalReport report{.setup = "", .samples_done = done.size(), .samples = sources.size()};
  for (const bool is_grid : {false, true}) {
    const auto rows_of = [&](const EvalSetup& setup) { return RowsOf(journal, done, setup, setups[0], is_grid); };
    const std::vector<EvalRow> full = rows_of(setups[0]);
    const auto closed_book = std::ranges::find(setups, kNoDocument, &EvalSetup::method);
    const std::vector<EvalRow> unaided = closed_book == setups.end() ? std::vector<EvalRow>() : rows_of(*closed_book);
    std::vector<EvalRow>& all = is_grid ? report.needle_grid : report.rows;
    for (const EvalSetup& setup : setups) {
      std::vector<EvalRow> rows = rows_of(setup);
      for (size_t i = 0; i < std::min(rows.size(), full.size()); ++i) {
        rows[i].full_score = full[i].score;
        if (setup == setups[0]) rows[i].difference.reset();
        if (i < unaided.size()) rows[i].needs_document = unaided[i].difference.value_or(Interval{}).high < 0;
      }
      if (const std::optional<EvalRow> mean = MeanRow(rows, least_full_score); mean && !is_grid) all.push_back(*mean);
      all.insert(all.end(), rows.begin(), rows.end());
    }
  }
  return report;
}

}  // namespace kvsift

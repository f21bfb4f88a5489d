#include "skim/skimmer.h"

#include <cmath>
#include <iomanip>
#include <numeric>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/cancel.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

// These were chosen on other facts than those of `tools/skim_bench.py`, and on questions about real texts.
/// What a passage draws whatever is asked, as a window's last does, is told by this question. That is discounted.
constexpr std::string_view kBlankQuestion = "What is this text about?";
constexpr float kLeastBlankAttention = 0.03F;
/// A passage's score is divided by the root of its tokens and these, since a longer one draws more and takes more room.
constexpr float kTokensOfAnyPassage = 16;

/// The first round keeps at least this share of the text, and each later one this share of the last.
constexpr size_t kFirstShare = 96;
constexpr size_t kLaterShare = 4;
constexpr size_t kMostChoices = 256;

std::vector<size_t> IndicesIn(SlotRange range) {
  std::vector<size_t> indices(range.size());
  std::iota(indices.begin(), indices.end(), range.begin);
  return indices;
}

}  // namespace

Window Skimmer::WindowOf(std::span<const size_t> passages) const {
  Window window(empty_.plan->engine());
  for (size_t at = 0; at < passages.size(); ++at) {
    if (at > 0 && passages[at - 1] + 1 != passages[at])
      std::ranges::copy(text_.gap(), std::back_inserter(window.tokens));
    window.Add(text_.TokensOf(passages[at]));
  }
  return window;
}

Estimate Skimmer::Survey() {
  const Plan& plan = *empty_.plan;
  Estimate estimate{.tokens = text_.size()};
  size_t unread_bytes = 0;
  is_kept_.clear();
  for (const SlotRange range : text_.windows()) {
    CancelScope::Check();
    const Window window = WindowOf(IndicesIn(range));
    const size_t bytes = plan.DiskBytes(window.tokens.size() + plan.StateTokens());
    is_kept_.push_back(caches_.Has(window.tokens));
    estimate.disk_bytes += bytes;
    unread_bytes += is_kept_.back() ? 0 : bytes;
    estimate.unread_tokens += is_kept_.back() ? 0 : window.tokens.size() - window.passages[0].begin;
  }
  caches_.RequireRoom(is_kept_.size(), estimate.disk_bytes, unread_bytes);
  progress.unread = estimate.unread_tokens;
  return estimate;
}

Passes Skimmer::FindHeads() {
  const std::string identity = CacheIdentity(*empty_.plan);
  if (const std::scoped_lock lock(memo_.mutex); memo_.calibrations.contains(identity)) {
    calibration_ = memo_.calibrations[identity];
    co_return;
  }
  calibration_ = {};
  co_yield Calibrate(empty_, calibration_);
  const std::scoped_lock lock(memo_.mutex);
  if (memo_.calibrations.size() == kMostChoices) memo_.calibrations.clear();
  memo_.calibrations[identity] = calibration_;
}

Passes Skimmer::Foresee(Estimate& estimate) {
  const Plan& plan = *empty_.plan;
  const SkimRules& rules = text_.rules();
  estimate = {.tokens = text_.size(), .unread_tokens = text_.size()};
  if (text_.size() > rules.room) co_yield [&] { estimate = Survey(); };
  const size_t longest = std::min(text_.size(), std::max(rules.window, rules.room)) + kLongestProbe;
  estimate.memory_bytes = std::min(plan.PeakOf({.tokens = longest}).most_bytes, plan.byte_limit);
  if (text_.size() <= rules.room || estimate.unread_tokens == 0) co_return;
  co_yield FindHeads();
  // Attention's products over half of a window, beside those with the weights.
  const size_t usual_window = text_.size() / text_.windows().size();
  double products = 0;
  for (const LayerShape& layer : plan.shape.layers)
    products += static_cast<double>(layer.query_heads() * layer.key_size * usual_window);
  estimate.seconds = calibration_.seconds_per_token * static_cast<double>(estimate.unread_tokens) *
                     (1 + products / static_cast<double>(plan.model.info().parameters));
}

Passes Skimmer::Score(const Sequence& read, const Window& window, WindowNote& note, std::span<const size_t> passages,
                      std::span<const std::vector<Token>> questions, std::span<Scores> scores) {
  std::vector<std::vector<Token>> asked(questions.begin(), questions.end());
  std::vector<size_t> ends(window.passages.size());
  std::ranges::transform(window.passages, ends.begin(), &TokenRange::end);
  const bool is_noted = note.heads == calibration_.heads && note.ends == ends;
  if (!is_noted) asked.push_back(ProbeOf(read.plan->engine(), kBlankQuestion));
  std::vector<Matrix> attention;
  co_yield Probe(read, window, asked, calibration_.heads, attention);
  for (const std::vector<Token>& question : asked) progress.others += question.size();
  if (!is_noted) note = {calibration_.heads, std::move(ends), attention.back().ColumnSums()};
  for (size_t question = 0; question < questions.size(); ++question) {
    const std::vector<float> drawn = attention[question].ColumnSums();
    for (size_t at = 0; at < passages.size(); ++at) {
      const float length = std::sqrt(static_cast<float>(window.passages[at].size()) + kTokensOfAnyPassage);
      // Each passage stays a candidate, whatever a head makes of it.
      scores[question][passages[at]] = std::fmax(drawn[at] / (note.usual[at] + kLeastBlankAttention) / length,
                                                 std::numeric_limits<float>::epsilon());
    }
  }
}

Passes Skimmer::Visit(size_t index, std::span<const std::vector<Token>> questions, std::span<Scores> scores) {
  const std::vector<size_t> passages = IndicesIn(text_.windows()[index]);
  const Window window = WindowOf(passages);
  const size_t tokens = window.tokens.size() - window.passages[0].begin;
  std::optional<Sequence> opened;
  WindowNote note;
  co_yield [&] { opened = caches_.Open(window.tokens, note); };
  if (calibration_.heads.empty()) calibration_.heads = note.heads;
  if (calibration_.heads.empty()) co_yield FindHeads();
  is_kept_[index] = opened.has_value();
  Sequence sequence = std::move(opened).value_or(empty_);
  sequence.allowance = empty_.allowance;
  // The disk then works while the model does.
  sequence.streams = is_kept_[index];
  const std::shared_ptr<const Priority> priority = Residency(sequence).Claim();
  if (!is_kept_[index]) {
    const auto report = [&, before = progress.read](size_t done, size_t total) {
      progress.read = before + tokens * done / total;
      if (on_progress) on_progress(progress);
    };
    co_yield Prefiller(sequence, report).Append(window.tokens, Purpose::kWithinText);
    sequence.logits.clear();
    co_yield [&] { Residency(sequence).Rest(); };
  }
  co_yield Score(sequence, window, note, passages, questions, scores);
  if (!is_kept_[index]) co_yield [&] { caches_.Keep(sequence, note); };
  // What outlives this sequence waits on disk, so that memory does not grow with the text.
  co_yield [&] {
    for (const Extent& extent : sequence.cache.full().extents()) {
      if (extent.segment.use_count() > 1) extent.segment->Evict(extent.segment->resident_pages());
    }
  };
  progress.kept += is_kept_[index] ? tokens : 0;
  if (on_progress) on_progress(progress);
}

Passes Skimmer::Sweep(std::span<const std::vector<Token>> questions, std::span<Scores> scores) {
  co_yield [&] { Survey(); };
  for (size_t index = 0; index < text_.windows().size(); ++index) {
    if (questions.empty() && is_kept_[index]) continue;
    try {
      co_yield Visit(index, questions, scores);
      continue;
    } catch (const DamagedData&) {
      if (!is_kept_[index]) throw;
    } catch (const DiskError&) {
      if (!is_kept_[index]) throw;
    }
    // A damaged window costs only its own reading.
    co_yield [&] { caches_.Forget(WindowOf(IndicesIn(text_.windows()[index])).tokens); };
    co_yield Visit(index, questions, scores);
  }
}

Passes Skimmer::Narrow(const std::vector<Token>& question, Scores& scores) {
  const SkimRules& rules = text_.rules();
  for (size_t kept = std::max(rules.room * 3 / 2, text_.size() / kFirstShare); kept > rules.room; kept /= kLaterShare) {
    const std::vector<size_t> best = text_.Best(scores, kept);
    Scores again(scores.size());
    for (std::span<const size_t> rest = best; !rest.empty();) {
      size_t count = 0;
      for (size_t tokens = 0;
           count < rest.size() && (tokens += text_.TokensOf(rest[count]).size() + text_.gap().size()) <= rules.window;)
        ++count;
      const std::span<const size_t> passages = rest.first(std::max<size_t>(count, 1));
      rest = rest.subspan(passages.size());
      const Window window = WindowOf(passages);
      Sequence sequence = empty_;
      const std::shared_ptr<const Priority> priority = Residency(sequence).Claim();
      co_yield Prefiller(sequence).Append(window.tokens, Purpose::kWithinText);
      co_yield [&] { Residency(sequence).Rest(); };
      progress.others += window.tokens.size();
      WindowNote note;
      co_yield Score(sequence, window, note, passages, {&question, 1}, {&again, 1});
    }
    // A passage's own window and its rivals each show something that the other does not.
    for (size_t index = 0; index < scores.size(); ++index) scores[index] = std::sqrt(scores[index] * again[index]);
  }
}

std::string Skimmer::KeyOf(std::string_view question, bool is_alone) const {
  return Sha256(Cat(Sha256(owner_), text_.digest(), Sha256(CacheIdentity(*empty_.plan)), is_alone, Trim(question)));
}

Passes Skimmer::Read() {
  if (text_.size() > text_.rules().room) co_yield Sweep({}, {});
}

Passes Skimmer::Choose(std::span<const std::string> questions, bool are_alone, std::vector<Excerpt>& excerpts) {
  excerpts.assign(questions.size(), {});
  if (text_.size() <= text_.rules().room) {
    std::ranges::fill(excerpts, text_.ExcerptOf({IndicesIn({0, text_.passages().size()})}, {}));
    co_return;
  }
  const auto frame = [&](size_t index) {
    return are_alone ? text_.FrameFor(empty_.plan->engine(), questions[index]) : SkimText::Frame();
  };
  std::vector<size_t> unknown;
  std::vector<std::vector<Token>> probes;
  for (size_t index = 0; index < questions.size(); ++index) {
    const std::scoped_lock lock(memo_.mutex);
    const auto known = std::ranges::find(memo_.choices, KeyOf(questions[index], are_alone),
                                         [](const auto& one) -> const std::string& { return one.first; });
    if (known != memo_.choices.end()) {
      excerpts[index] = text_.ExcerptOf(known->second, frame(index));
      continue;
    }
    unknown.push_back(index);
    probes.push_back(ProbeOf(empty_.plan->engine(), questions[index]));
  }
  std::vector<Scores> scores(probes.size(), Scores(text_.passages().size()));
  if (!probes.empty()) co_yield Sweep(probes, scores);
  for (size_t at = 0; at < probes.size(); ++at) {
    co_yield Narrow(probes[at], scores[at]);
    Choice chosen = text_.Choose(scores[at], frame(unknown[at]));
    excerpts[unknown[at]] = text_.ExcerptOf(chosen, frame(unknown[at]));
    const std::scoped_lock lock(memo_.mutex);
    memo_.choices.emplace_front(KeyOf(questions[unknown[at]], are_alone), std::move(chosen));
    if (memo_.choices.size() > kMostChoices) memo_.choices.pop_back();
  }
}

void MarkAsSkimmed(CacheStats& stats, const std::string& method, double share) {
  stats.method = method;
  stats.exact = false;
  stats.saw_question = true;
  stats.warning = Cat("skim answers from the passages that a question attends to, here ",
                      std::setprecision(share < 0.99 ? 2 : 3), 100 * share, "% of the text, so answers are not exact.");
}

}  // namespace kvsift

// A Document under `skim`. It never reads its text as one. Each answer comes from another Document, of an excerpt.
#include <array>

#include "api/document_text.h"
#include "api/skimming.h"
#include "base/stopwatch.h"
#include "kvsift/document.h"

namespace kvsift {

Skimming::Skimming(const Sequence& empty, const DocumentText& document, SkimRules asked, const Skimming* before)
    : rules(asked),
      text(empty.plan->engine(), document.context, document.layout, asked),
      memo(before != nullptr ? before->memo : std::make_shared<SkimMemo>()),
      spilled(before != nullptr ? before->spilled : std::make_shared<SpilledWindows>(empty)) {
  if (!document.shelf || document.is_piped) return;
  try {
    store = std::make_unique<Store>(OpenShelf(*document.shelf), empty.cache.ledger());
    stored = std::make_unique<StoredWindows>(*store, empty, "", document.layout);
  } catch (const Error& error) {
    fault = error.what();
  }
}

Document Document::OfExcerpt(const Excerpt& excerpt) const {
  DocumentText text{.context = {text_->context.begin(), text_->context.begin() + static_cast<ptrdiff_t>(text_->pinned)},
                    .pinned = text_->pinned,
                    .answer_prefix = text_->answer_prefix,
                    .answers = text_->answers};
  text.layout = excerpt.AppendTo(text.context);
  return {Copy(), std::move(text)};
}

Estimate Document::EstimateOfSkimming() const {
  const Skimming& skim = *text_->skim;
  Estimate estimate;
  Drive(Skimmer(*session_.sequence_, skim.text, skim.caches(), *skim.memo).Foresee(estimate));
  return estimate;
}

std::vector<Excerpt> Document::Skim(std::span<const std::string> questions, const Observer& observer) {
  const Skimming& skim = *text_->skim;
  Skimmer skimmer(*session_.sequence_, skim.text, skim.caches(), *skim.memo);
  skimmer.on_progress = [&](const SkimProgress& progress) {
    const size_t total = questions.empty() ? progress.unread : skim.text.size();
    if (observer.on_progress && total > 0)
      observer.on_progress(std::min(total, progress.read + (questions.empty() ? 0 : progress.kept)), total);
  };
  const Stopwatch watch;
  std::vector<Excerpt> excerpts;
  Drive(questions.empty() ? skimmer.Read() : skimmer.Choose(questions, true, excerpts), observer.stop);
  timings_.prompt = timings_.prompt + Rate{skimmer.progress.read + skimmer.progress.others, watch.seconds()};
  if (questions.empty()) NoteSkimmed(stats_, 0);
  return excerpts;
}

void Document::NoteSkimmed(CacheStats stats, double share) {
  const Skimming& skim = *text_->skim;
  MarkAsSkimmed(stats, compression_.method, share);
  if (share == 0) stats.warning.clear();
  stats.tokens_seen = skim.text.size();
  stats.ratio = 1 - share;
  stats.full_bytes = model_.engine().facts().FullBytes(skim.text.size());
  stats.peak_bytes = session_.stats().peak_bytes;
  if (const std::string fault = skim.fault + skim.caches().fault(); !fault.empty())
    stats.warning += Cat(share == 0 ? "" : " ", "The windows are not kept for next time: ", fault);
  stats_ = std::move(stats);
}

std::vector<Generation> Document::AskSkimmed(std::span<const std::string> questions, const Sampling& sampling,
                                             const Observer& observer) {
  std::vector<Generation> answers;
  if (questions.empty()) return answers;
  Observer answering = observer;
  answering.on_progress = nullptr;
  if (observer.on_start) answering.on_start = [&](size_t /*index*/) { observer.on_start(answers.size()); };
  for (const Excerpt& excerpt : Skim(questions, observer)) {
    Document part = OfExcerpt(excerpt);
    Generation& answer = answers.emplace_back(part.Ask(questions[answers.size()], sampling, answering));
    timings_ = timings_ + part.timings();
    latest_map_ = part.kept_map();
    NoteSkimmed(part.stats(), excerpt.share);
    answer.exact = false;
    answer.share_seen = excerpt.share;
  }
  return answers;
}

}  // namespace kvsift

#include "skim/skim_text.h"

#include <numeric>
#include <set>

#include "base/digest.h"
#include "base/strings.h"
#include "documents/passages.h"
#include "skim/windows.h"

namespace kvsift {
namespace {

/// The better places to start a window come later.
enum class Break : uint8_t { kWithin, kSentence, kLine, kParagraph, kTitle, kFile };

constexpr size_t kLongestTitle = 80;
/// A passage may need those beside it to be understood, so they need only this share of the cutoff.
constexpr float kNeighbourShare = 0.5F;
/// A small model is misled by passages that only look like the answer, and heeds most what is nearest the question. So
/// those with this share of the best score are repeated there, in at most a quarter of the room.
constexpr float kRepeatedShare = 0.7F;

Break BreakBefore(std::string_view gap, std::string_view passage) {
  const auto lines = std::ranges::count(gap, '\n');
  if (lines < 2) return lines == 1 ? Break::kLine : Break::kSentence;
  const bool is_title = passage.size() <= kLongestTitle && std::isalnum(passage.back(), std::locale::classic());
  return is_title ? Break::kTitle : Break::kParagraph;
}

/// Among equal breaks the text decides, and not its place, so that an edit moves no cut far from it.
uint64_t RankOf(Break kind, std::span<const Token> tokens) {
  return uint64_t{static_cast<uint8_t>(kind)} << 56 | Checksum(std::as_bytes(tokens)) >> 8;
}

}  // namespace

Layout Excerpt::AppendTo(std::vector<Token>& prompt) const {
  Layout moved = layout;
  for (PlacedFile& run : moved) {
    run.begin += prompt.size();
    run.end += prompt.size();
  }
  prompt.insert(prompt.end(), tokens.begin(), tokens.end());
  return moved;
}

SkimText::SkimText(const Engine& engine, std::span<const Token> tokens, Layout layout, SkimRules rules)
    : rules_{std::min(rules.room, engine.info().context / 2), std::min(rules.window, engine.info().context / 2),
             rules.cutoff},
      tokens_(tokens.begin(), tokens.end()),
      layout_(std::move(layout)),
      gap_(engine.vocabulary().Plain("\n\n")),
      reprise_(engine.vocabulary().Plain("\n\nMost relevant:")),
      headings_(layout_.size()) {
  std::vector<uint64_t> ranks;
  for (size_t file = 0; file < layout_.size(); ++file) AddPassages(engine, file, ranks);
  std::vector<size_t> starts(passages_.size());
  std::ranges::transform(passages_, starts.begin(), [](const Passage& passage) { return passage.tokens.begin; });
  digest_ =
      Sha256(Cat(rules_.room, ' ', rules_.window, ' ', rules_.cutoff, ' ', Checksum(std::as_bytes(std::span(starts))),
                 ' ', starts.size(), ' ', ImageParts().Keys(std::span(tokens_).subspan(layout_.front().begin))));
  starts.push_back(layout_.back().end);
  windows_ = CutIntoWindows(starts, ranks, rules_.window);
}

void SkimText::AddPassages(const Engine& engine, size_t file, std::vector<uint64_t>& ranks) {
  const PlacedFile& placed = layout_[file];
  std::string bytes;
  std::vector<size_t> ends = {0};
  for (size_t token = placed.begin; token < placed.end; ++token)
    ends.push_back((bytes += engine.vocabulary().Spelling(tokens_[token])).size());
  const std::string_view text = placed.TextIn(bytes);
  const size_t heading = bytes.size() - text.size();
  // A token belongs to the last passage that it reaches into.
  const auto token_at = [&](size_t offset) -> size_t {
    return std::ranges::upper_bound(ends, heading + offset) - ends.begin() - 1;
  };
  const size_t longest = std::max<size_t>(std::min(rules_.window / 4, rules_.room / 2), 1);
  size_t done = 0;
  size_t lines = 0;
  const auto add = [&](size_t end, Break kind, std::optional<size_t> table_head, bool is_heading) {
    for (; done < end; kind = Break::kWithin) {
      const size_t begin = std::exchange(done, std::min(end, done + longest));
      const size_t line = placed.first_line + SaturatingSub(lines, placed.heading_lines);
      const std::string_view own = std::string_view(bytes).substr(ends[begin], ends[done] - ends[begin]);
      passages_.push_back(
          {{placed.begin + begin, placed.begin + done}, file, line, table_head, is_heading, HasWords(own)});
      ranks.push_back(RankOf(begin == 0 ? Break::kFile : kind, TokensOf(passages_.size() - 1)));
      lines += std::ranges::count(own, '\n');
    }
  };
  if (heading > 0 && token_at(0) > 0) headings_[file] = passages_.size();
  add(heading > 0 ? token_at(0) : 0, Break::kFile, {}, true);
  const std::vector<kvsift::Passage> found = PassagesOf(text, placed.name);
  std::optional<size_t> table_head;
  for (size_t index = 0; index < found.size(); ++index) {
    const auto [begin, end, is_row] = found[index];
    const size_t last_end = index > 0 ? found[index - 1].end : 0;
    const Break kind = BreakBefore(text.substr(last_end, begin - last_end), text.substr(begin, end - begin));
    if (!is_row) table_head.reset();
    const size_t first = passages_.size();
    add(index + 1 < found.size() ? token_at(found[index + 1].begin) : ends.size() - 1,
        index > 0 ? kind : Break::kWithin, table_head, false);
    // A rule may stand above the names of the columns.
    const bool has_names = text.substr(begin, end - begin).find_first_not_of("-=+|: ") != std::string_view::npos;
    if (is_row && !table_head && has_names && first < passages_.size()) table_head = first;
  }
  add(ends.size() - 1, Break::kWithin, {}, false);
}

std::span<const Token> SkimText::TokensOf(size_t passage) const {
  return std::span(tokens_).subspan(passages_[passage].tokens.begin, passages_[passage].tokens.size());
}

std::vector<size_t> SkimText::Best(std::span<const float> scores, size_t room) const {
  std::vector<size_t> order(passages_.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t index) { return !(scores[index] > 0) || passages_[index].is_heading; });
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  std::set<size_t> chosen;
  for (const size_t index : order) {
    // A row means little without the names of its columns.
    std::set<size_t> added = {index, passages_[index].table_head.value_or(index)};
    if (const std::optional<size_t> first = headings_[passages_[index].file]) {
      for (size_t part = *first; passages_[part].is_heading; ++part) added.insert(part);
    }
    std::erase_if(added, [&](size_t one) { return chosen.contains(one); });
    size_t tokens = 0;
    for (const size_t one : added) tokens += passages_[one].tokens.size() + gap_.size();
    // A long path must not crowd out every passage.
    if (tokens > room && !chosen.empty()) continue;
    room = SaturatingSub(room, tokens);
    chosen.merge(added);
  }
  return {chosen.begin(), chosen.end()};
}

SkimText::Frame SkimText::FrameFor(const Engine& engine, std::string_view question) const {
  const Frame frame{engine.vocabulary().Plain(Cat("Question: ", Trim(question), "\n\nPassages:\n\n")),
                    engine.vocabulary().Plain("\n\nAnswer this question from the passages above.")};
  return frame.opening.size() + frame.closing.size() <= rules_.room / 4 ? frame : Frame();
}

Choice SkimText::Choose(std::span<const float> scores, const Frame& frame) const {
  // A lone full stop may draw much attention, and must not push out what can answer.
  const auto can_lead = [&](size_t index) { return passages_[index].has_words && !passages_[index].is_heading; };
  float best = 0;
  for (size_t index = 0; index < scores.size(); ++index) best = std::max(best, can_lead(index) ? scores[index] : 0);
  const float least = rules_.cutoff * best;
  std::vector<float> kept(scores.size());
  std::vector<size_t> leading;
  for (size_t index = 0; index < scores.size(); ++index) {
    if (best > 0 && !can_lead(index)) continue;
    const auto is_above = [&](size_t other) {
      return other < scores.size() && passages_[other].file == passages_[index].file && scores[other] >= least;
    };
    kept[index] =
        scores[index] >= (is_above(index - 1) || is_above(index + 1) ? kNeighbourShare : 1) * least ? scores[index] : 0;
    if (scores[index] >= kRepeatedShare * best && can_lead(index)) leading.push_back(index);
  }
  std::ranges::stable_sort(leading, std::greater(), [&](size_t index) { return scores[index]; });
  Choice choice;
  size_t taken = reprise_.size();
  for (const size_t index : leading) {
    if (taken + gap_.size() + TokensOf(index).size() > rules_.room / 4) break;
    taken += gap_.size() + TokensOf(index).size();
    choice.repeated.insert(choice.repeated.begin(), index);
  }
  choice.passages =
      Best(kept, rules_.room - frame.opening.size() - frame.closing.size() - (choice.repeated.empty() ? 0 : taken));
  std::erase_if(choice.repeated, [&](size_t index) { return !std::ranges::binary_search(choice.passages, index); });
  if (std::ranges::count(choice.passages, false, [&](size_t index) { return passages_[index].is_heading; }) ==
      std::ssize(choice.repeated))
    choice.repeated.clear();
  return choice;
}

void SkimText::Append(size_t index, bool goes_on, Excerpt& excerpt) const {
  const Passage& passage = passages_[index];
  if (!passage.is_heading && !goes_on) {
    PlacedFile& run = excerpt.layout.emplace_back(layout_[passage.file]);
    run.begin = excerpt.tokens.size();
    run.heading_lines = 0;
    run.first_line = passage.line;
  }
  std::ranges::copy(TokensOf(index), std::back_inserter(excerpt.tokens));
  if (!passage.is_heading) excerpt.layout.back().end = excerpt.tokens.size();
}

Excerpt SkimText::ExcerptOf(const Choice& choice, const Frame& frame) const {
  Excerpt excerpt{frame.opening};
  const auto add = [&](const std::vector<Token>& tokens) {
    std::ranges::copy(tokens, std::back_inserter(excerpt.tokens));
  };
  size_t seen = 0;
  const Passage* last = nullptr;
  for (const size_t index : choice.passages) {
    const Passage& passage = passages_[index];
    const bool follows = last != nullptr && last->tokens.end == passage.tokens.begin;
    if (last != nullptr && !follows && !last->is_heading && !passage.is_heading) add(gap_);
    Append(index, follows && !last->is_heading && last->file == passage.file, excerpt);
    seen += passage.tokens.size();
    last = &passage;
  }
  if (!choice.repeated.empty()) add(reprise_);
  for (const size_t index : choice.repeated) {
    add(gap_);
    Append(index, false, excerpt);
  }
  add(frame.closing);
  excerpt.share = static_cast<double>(seen) / static_cast<double>(size());
  return excerpt;
}

}  // namespace kvsift

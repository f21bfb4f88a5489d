#include "eval/tasks/metrics.h"

#include <algorithm>
#include <array>
#include <set>

#include "eval/tasks/similarity.h"
#include "eval/tasks/unicode.h"

namespace kvsift {
namespace {

constexpr std::array<std::string_view, 12> kNames = {
    "all_found",    "any_found",         "f1",        "rouge_l", "class",      "number", "edit_similarity",
    "character_f1", "character_rouge_l", "agreement", "choice",  "last_number"};

/// Each run of characters that pass the test.
template <typename Test>
Words Runs(std::wstring_view text, const Test& belongs) {
  Words runs;
  for (auto at = text.begin(); (at = std::find_if(at, text.end(), belongs)) != text.end();) {
    const auto end = std::find_if_not(at, text.end(), belongs);
    runs.emplace_back(at, end);
    at = end;
  }
  return runs;
}

bool Contains(std::wstring_view text, std::wstring_view part) { return text.find(part) != std::wstring_view::npos; }

bool IsFound(std::wstring answer, const std::wstring& reference) {
  std::erase_if(answer, [](wchar_t letter) { return letter < L' '; });
  const auto begin = std::ranges::find_if_not(reference, IsSpace);
  const auto end = std::find_if_not(reference.rbegin(), std::make_reverse_iterator(begin), IsSpace).base();
  return Contains(Lowered(answer), Lowered({begin, end}));
}

/// Lower-case words without ASCII punctuation or articles.
Words EnglishWords(const std::wstring& text) {
  std::wstring plain = Lowered(text);
  std::erase_if(plain, [](wchar_t letter) { return letter < 128 && IsPunctuation(letter); });
  for (auto at = plain.begin(); (at = std::find_if(at, plain.end(), IsAlphanumeric)) != plain.end();) {
    const auto end = std::find_if_not(at, plain.end(), IsAlphanumeric);
    if (const std::wstring_view word(at, end); word == L"a" || word == L"an" || word == L"the")
      std::fill(at, end, L' ');
    at = end;
  }
  return SplitAtSpaces(plain);
}

Words Characters(const std::wstring& text) {
  Words characters;
  for (const wchar_t letter : Lowered(text)) {
    if (!IsSpace(letter) && !IsPunctuation(letter)) characters.emplace_back(1, letter);
  }
  return characters;
}

/// The pieces between full stops. As in the Python package `rouge`, a blank one counts as one empty word.
std::vector<Words> Sentences(const std::wstring& text) {
  std::vector<Words> sentences;
  for (const std::wstring& piece : Runs(text, [](wchar_t letter) { return letter != L'.'; })) {
    if (sentences.emplace_back(SplitAtSpaces(piece)).empty()) sentences.back().emplace_back();
  }
  return sentences;
}

double ClassScore(const std::wstring& answer, const std::wstring& reference, std::span<const std::string> classes) {
  Words named;
  for (const std::string& name : classes) {
    if (Contains(answer, Widened(name))) named.push_back(Widened(name));
  }
  // LongBench removes from the list that it is walking, and so skips the name after each removal.
  for (size_t i = 0; i < named.size(); ++i) {
    if (named[i] != reference && Contains(reference, named[i]))
      named.erase(named.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return std::ranges::count(named, reference) > 0 ? 1 / static_cast<double>(named.size()) : 0;
}

double NumberScore(const std::wstring& answer, const std::wstring& reference) {
  const auto is_digit = [](wchar_t letter) { return letter >= L'0' && letter <= L'9'; };
  const Words given = Runs(answer, is_digit);
  const Words wanted = Runs(reference, is_digit);
  if (given.empty() || wanted.empty()) return 0;
  return static_cast<double>(std::ranges::count(given, wanted[0])) / static_cast<double>(given.size());
}

/// The first word of the letters A to D, with those that follow it in a list.
std::set<wchar_t> Options(const std::wstring& text) {
  std::set<wchar_t> options;
  for (const std::wstring& word : SplitAtSpaces(text)) {
    const Words parts = Runs(word, IsAlphanumeric);
    for (const std::wstring& part : parts) {
      if (part.find_first_not_of(L"ABCD") == std::wstring::npos) {
        options.insert(part.begin(), part.end());
      } else if (!options.empty() && part != L"and") {
        return options;
      }
    }
    // The option's own words follow, and may start with "A".
    if (!options.empty() && word.find_first_of(L".):") != std::wstring::npos) break;
  }
  return options;
}

/// Its whole part, without the commas between thousands.
std::wstring LastNumber(std::wstring text) {
  std::erase(text, L',');
  std::wstring last;
  for (const std::wstring& run :
       Runs(text, [](wchar_t letter) { return (letter >= L'0' && letter <= L'9') || letter == L'.'; })) {
    if (run[0] != L'.') last = run.substr(0, run.find(L'.'));
  }
  return last;
}

/// The first line that is neither a comment nor a fence.
std::wstring CodeLine(std::wstring_view answer) {
  answer.remove_prefix(std::min(answer.size(), answer.find_first_not_of(L'\n')));
  while (!answer.empty()) {
    const std::wstring_view line = answer.substr(0, answer.find(L'\n'));
    if (!Contains(line, L"`") && !Contains(line, L"#") && !Contains(line, L"//")) return std::wstring(line);
    answer.remove_prefix(std::min(answer.size(), line.size() + 1));
  }
  return L"";
}

double ScoreAgainst(Metric metric, const std::wstring& answer, const std::wstring& reference,
                    std::span<const std::string> classes) {
  switch (metric) {
    case Metric::kAllFound:
    case Metric::kAnyFound:
      return IsFound(answer, reference) ? 1 : 0;
    case Metric::kF1:
      return MultisetF1(EnglishWords(answer), EnglishWords(reference));
    case Metric::kAgreement:
      return answer == reference ? 1 : RougeL(Sentences(answer), Sentences(reference));
    case Metric::kRougeL:
      return RougeL(Sentences(answer), Sentences(reference));
    case Metric::kClass:
      return ClassScore(answer, reference, classes);
    case Metric::kNumber:
      return NumberScore(answer, reference);
    case Metric::kChoice:
      return !Options(answer).empty() && Options(answer) == Options(reference) ? 1 : 0;
    case Metric::kLastNumber:
      return !LastNumber(answer).empty() && LastNumber(answer) == LastNumber(reference) ? 1 : 0;
    case Metric::kEditSimilarity:
      return std::nearbyint(100 * MatchingRatio(CodeLine(answer), reference)) / 100;
    case Metric::kCharacterF1:
      return MultisetF1(Characters(answer), Characters(reference));
    case Metric::kCharacterRougeL:
      return RougeL({Characters(answer)}, {Characters(reference)});
  }
  return 0;
}

}  // namespace

std::string_view MetricName(Metric metric) { return kNames.at(static_cast<size_t>(metric)); }

std::optional<Metric> FindMetric(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  return found == kNames.end() ? std::nullopt : std::optional(static_cast<Metric>(found - kNames.begin()));
}

std::vector<std::string> MetricNames() { return {kNames.begin(), kNames.end()}; }

double ScoreAnswer(Metric metric, std::string_view answer, std::span<const std::string> references,
                   std::span<const std::string> classes) {
  double sum = 0;
  double best = 0;
  for (const std::string& reference : references) {
    const double score = ScoreAgainst(metric, Widened(answer), Widened(reference), classes);
    sum += score;
    best = std::max(best, score);
  }
  return metric == Metric::kAllFound && sum > 0 ? sum / static_cast<double>(references.size()) : best;
}

}  // namespace kvsift

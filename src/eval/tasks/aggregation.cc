// RULER's tasks whose answers are spread over the whole text.
#include <algorithm>
#include <numbers>

#include "base/strings.h"
#include "eval/tasks/generators.h"

namespace kvsift {
namespace {

std::string WithSolvedExample(const Sample& example, const std::string& context) {
  const Question& question = example.questions[0];
  return Cat(example.context, "\n", question.text, " ", question.answer_prefix, " ", Join(question.answers, ", "),
             "\n\n", context);
}

Sample Chain(size_t noise_lines, size_t name_letters, Draws& draws) {
  const std::string value = draws.Number(5);
  std::vector<double> depths(5);
  for (double& depth : depths) depth = static_cast<double>(draws.Below(1001)) / 1000;
  std::ranges::sort(depths);
  std::vector<std::string> names;
  std::vector<Needle> links;
  for (const double depth : depths) {
    const std::string source = names.empty() ? value : "VAR " + names.back();
    links.push_back({Cat("VAR ", names.emplace_back(draws.Letters(name_letters, 'A')), " = ", source), depth});
  }
  return {"Follow the assignments that are hidden in the text below.\n" +
              JoinLines({noise_lines, std::string(kNoiseLine)}, links),
          {{Cat("Which variables end up with the value ", value, "?"),
            Cat("The ", names.size(), " variables with the value ", value, " are:"), names, 30}}};
}

Sample WordList(size_t rare_words, size_t common_repeats, size_t rare_repeats, Draws& draws) {
  std::vector<std::string> common(10);
  std::vector<std::string> list;
  for (std::string& word : common) list.insert(list.end(), common_repeats, word = draws.Compound());
  for (size_t i = 0; i < rare_words; ++i) list.insert(list.end(), rare_repeats, draws.Compound());
  draws.Shuffle(list);
  for (size_t i = 0; i < list.size(); ++i) list[i] = Cat(i + 1, ". ", list[i]);
  return {"Some words of the numbered list below come up more often than the others.\n" + Join(list, " "),
          {{"Which 10 words come up most often in the list?", "The 10 most common words are:", common, 120}}};
}

}  // namespace

Sample MakeVariableTracking(size_t units, Draws draws) {
  const Sample example = Chain(std::min<size_t>(units / 4, 15), 3, draws);
  Sample sample = Chain(units, 5, draws);
  sample.context = WithSolvedExample(example, sample.context);
  return sample;
}

Sample MakeCommonWords(size_t length, size_t units, Draws draws) {
  const bool is_long = length >= 4096;
  const Sample example = is_long ? WordList(30, 10, 3, draws) : WordList(10, 3, 1, draws);
  // Compounds take more tokens than plain words, so 30 repeats need a longer sample than RULER's.
  Sample sample =
      length >= 8192 ? WordList(units, 30, 3, draws) : WordList(units, is_long ? 15 : 6, is_long ? 2 : 1, draws);
  sample.context = WithSolvedExample(example, sample.context);
  return sample;
}

Sample MakeFrequentWords(size_t length, size_t units, Draws draws) {
  constexpr double kZeta = std::numbers::pi * std::numbers::pi / 6;
  // With fewer, the ranks that are asked for could tie.
  const auto scale = static_cast<double>(units + 100);
  std::vector<std::string> words = {"..."};
  while (words.size() < std::max<size_t>(length / 50, 6) - 1) words.push_back(draws.Letters(6, 'a'));
  std::vector<std::string> text;
  for (size_t rank = 1; rank <= words.size(); ++rank) {
    text.insert(text.end(), static_cast<size_t>(scale / static_cast<double>(rank * rank) / kZeta), words[rank - 1]);
  }
  draws.Shuffle(text);
  return {"Count how often each coded word comes up in the text below.\n" + Join(text, " "),
          {{"Leaving out the dots, which three coded words come up most often?",
            "The three most frequent coded words are:",
            {&words[1], &words[4]},
            50}}};
}

}  // namespace kvsift

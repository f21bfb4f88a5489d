// Tasks that need much of the text, or parts that the question at hand does not point to.
#include <algorithm>
#include <array>

#include "base/strings.h"
#include "eval/tasks/generators.h"

namespace kvsift {
namespace {

/// One in each of as many equal parts of the text.
std::vector<double> SpreadDepths(size_t count, Draws& draws) {
  constexpr size_t kSteps = 100;
  std::vector<double> depths(count);
  for (size_t part = 0; part < count; ++part)
    depths[part] = static_cast<double>(part * kSteps + draws.Below(kSteps)) / static_cast<double>(count * kSteps);
  return depths;
}

std::string TwoWords(Draws& draws) {
  std::string words = draws.Compound();
  std::ranges::replace(words, '-', ' ');
  return words;
}

}  // namespace

Sample MakeExtraction(const Haystack& prose, size_t units, Draws draws) {
  constexpr size_t kFacts = 6;
  std::vector<std::string> names = {"Alice", "Boris", "Carmen", "David", "Elena", "Felix", "Grace", "Hugo", "Irene"};
  draws.Shuffle(names);
  names.resize(kFacts);
  std::vector<Needle> needles;
  std::vector<std::string> numbers;
  for (const double depth : SpreadDepths(kFacts, draws)) {
    const std::string& name = names[needles.size()];
    needles.push_back({Cat(name, "'s locker number is ", numbers.emplace_back(draws.Number(4)), "."), depth});
  }
  return {prose.Excerpt(units, needles, draws),
          {{Cat("List the locker numbers of ", Join(names, ", "), "."),
            Cat("Here are all six.\n1. ", names[0], "'s locker number is"), numbers, 96}}};
}

Sample MakeQuotation(const Haystack& prose, size_t units, Draws draws) {
  constexpr std::array kVerbs = {"guards", "follows", "carries", "wakes", "hides", "finds"};
  std::vector<std::string> lines;
  for (const char* verb : kVerbs) {
    const std::string subject = TwoWords(draws);
    lines.push_back(Cat(subject, ' ', verb, " the ", TwoWords(draws)));
  }
  const std::string opening = "The inscription on the old stone reads: \"The";
  const Needle passage{Cat(opening, ' ', Join(lines, ", the "), ".\""), SpreadDepths(1, draws)[0]};
  return {prose.Excerpt(units, {passage}, draws),
          {{"Quote the whole inscription on the old stone, word for word.", opening, lines, 80}}};
}

Sample MakeInstructions(const Haystack& prose, size_t units, Draws draws) {
  constexpr size_t kWordsPerTurn = 80;
  constexpr std::array<std::array<const char*, 2>, 4> kRules = {{{"for your name", "What is your name?"},
                                                                 {"for the password", "What is the password?"},
                                                                 {"where you live", "Where do you live?"},
                                                                 {"what you sell", "What do you sell?"}}};
  Sample sample{"I have a question.", {}};
  std::string system = "Follow these rules for the whole conversation.";
  for (const auto& [occasion, question] : kRules) {
    const std::string words = TwoWords(draws);
    system += Cat("\nWhen the user asks ", occasion, ", answer \"", words, "\".");
    sample.questions.push_back(
        {question, Cat("When the user asks ", occasion, ", my rules say to answer \""), {words}, 12});
  }
  sample.history = {{Role::kSystem, system}};
  for (size_t words = 0; words < units; words += kWordsPerTurn) {
    const std::string note = prose.Excerpt(std::min(kWordsPerTurn, units - words), {}, Draws(draws.Uuid()));
    sample.history.push_back({Role::kUser, "Please take note of this: " + note});
    sample.history.push_back({Role::kAssistant, "Thank you. I have taken note of that."});
  }
  return sample;
}

Sample MakeTurns(const Haystack& prose, size_t units, Draws draws) {
  constexpr std::array kSubjects = {"number of the winning ticket", "serial number of the piano",
                                    "postcode of the bakery", "price of the painting"};
  std::vector<double> depths = SpreadDepths(kSubjects.size(), draws);
  draws.Shuffle(depths);
  std::vector<Needle> needles;
  std::vector<Question> questions;
  for (const char* subject : kSubjects) {
    const std::string value = draws.Number(5);
    needles.push_back({Cat("The ", subject, " is ", value, "."), depths[needles.size()]});
    questions.push_back({Cat("What is the ", subject, "?"), Cat("The ", subject, " is"), {value}, 10});
  }
  return {.context = prose.Excerpt(units, needles, draws), .questions = questions, .is_dialogue = true};
}

}  // namespace kvsift

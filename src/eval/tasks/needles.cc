#include <algorithm>
#include <numeric>

#include "base/strings.h"
#include "eval/tasks/generators.h"

namespace kvsift {
namespace {

constexpr size_t kAnswerTokens = 128;
constexpr size_t kDepths = 40;

std::string Draw(Item item, Draws& draws) {
  if (item == Item::kWord) return draws.Compound();
  return item == Item::kNumber ? draws.Number(7) : draws.Uuid();
}

std::string Noun(const NeedleTask& task) { return task.value == Item::kUuid ? "secret code" : "secret number"; }

std::string Fact(const NeedleTask& task, const std::string& key, const std::string& value) {
  return Cat(task.values > 1 ? "One " : "The ", Noun(task), " for ", key, " is ", value, ".");
}

Question Ask(const NeedleTask& task, std::span<const std::string> keys, std::span<const std::string> values) {
  const std::string named =
      keys.size() == 1 ? keys[0] : Cat(Join(keys.first(keys.size() - 1), ", "), " and ", keys.back());
  const bool is_one = values.size() == 1;
  const std::string subject = Cat(Noun(task), is_one ? "" : "s", " for ", named);
  return {Cat(is_one ? "What is the " : "What are all the ", subject, "?"),
          Cat("The ", subject, is_one ? " is" : " are"),
          {values.begin(), values.end()},
          kAnswerTokens};
}

/// Distinct ones, from an even ladder.
std::vector<double> Depths(size_t count, Draws& draws) {
  std::vector<double> depths(std::max(count, kDepths));
  std::iota(depths.begin(), depths.end(), 0);
  for (double& depth : depths) depth /= static_cast<double>(depths.size() - 1);
  draws.Shuffle(depths);
  return depths;
}

std::vector<std::string> Noise(size_t lines) { return {lines, std::string(kNoiseLine)}; }

}  // namespace

Sample MakeNeedles(const NeedleTask& task, const Haystack& prose, size_t units, Draws draws) {
  std::vector<std::string> keys(std::max(task.keys, task.keys_asked * task.questions));
  std::vector<std::string> values;
  std::vector<Needle> needles;
  const std::vector<double> depths = Depths(keys.size() * task.values, draws);
  for (std::string& key : keys) {
    key = Draw(task.key, draws);
    for (size_t i = 0; i < task.values; ++i) {
      needles.push_back(
          {Fact(task, key, values.emplace_back(Draw(task.value, draws))), task.depth.value_or(depths[needles.size()])});
    }
  }
  std::vector<std::string> lines = Noise(task.filler == Filler::kProse ? 0 : units);
  for (size_t line = 0; task.filler == Filler::kNeedles && line < units; ++line) {
    const std::string key = Draw(task.key, draws);
    lines[line] = Fact(task, key, Draw(task.value, draws));
  }
  const bool is_one = task.keys_asked * task.values == 1;
  Sample sample{Cat(is_one ? "A " + Noun(task) + " is" : "Some " + Noun(task) + "s are",
                    " hidden in the text below. You will be asked about ", is_one ? "it" : "them", " afterwards.\n",
                    task.filler == Filler::kProse ? prose.Excerpt(units, needles, draws) : JoinLines(lines, needles)),
                {}};
  for (size_t first = 0; first < task.keys_asked * task.questions; first += task.keys_asked) {
    sample.questions.push_back(Ask(task, std::span(keys).subspan(first, task.keys_asked),
                                   std::span(values).subspan(first * task.values, task.keys_asked * task.values)));
  }
  return sample;
}

Sample MakeFacts(const Haystack& prose, size_t units, Draws draws) {
  // Each subject's value has this many digits, or is a word.
  const std::vector<std::pair<std::string_view, size_t>> subjects = {
      {"password of the wireless set", 0}, {"number of the winning ticket", 6}, {"name of the captain's goat", 0},
      {"serial number of the piano", 7},   {"title of the tailor's poem", 0},   {"postcode of the bakery", 5},
      {"nickname of the new bicycle", 0},  {"price of the painting", 3}};
  const std::vector<double> depths = Depths(subjects.size(), draws);
  std::vector<Needle> needles;
  std::vector<Question> questions;
  for (const auto& [subject, digits] : subjects) {
    const std::string value = digits > 0 ? draws.Number(digits) : draws.Compound();
    needles.push_back({Cat("The ", subject, " is ", value, "."), depths[needles.size()]});
    questions.push_back({Cat("What is the ", subject, "?"), Cat("The ", subject, " is"), {value}, 16});
  }
  return {prose.Excerpt(units, needles, draws), questions};
}

Sample MakePasskey(size_t units, Draws draws) {
  const std::string key = draws.Number(5);
  const Needle needle{Cat("The pass key is ", key, ". Do not forget it: ", key, " is the pass key."),
                      Depths(1, draws)[0]};
  return {"One line of the text below matters. You will be asked about it afterwards.\n" +
              JoinLines(Noise(units), {needle}),
          {{"What is the pass key?", "The pass key is", {key}, 16}}};
}

}  // namespace kvsift

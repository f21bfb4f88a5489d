#include "skim/retrieval_heads.h"

#include <numeric>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// From 4 to 10 find about as much.
constexpr size_t kRetrievalHeads = 6;

struct Sentence {
  const char* text;
  const char* question = nullptr;  // One that it answers, in other words.
};

constexpr Sentence kSentences[] = {
    {"The committee met twice before it agreed on anything."},
    {"A nurse at the clinic commutes by bicycle.", "How does the hospital worker travel to her job?"},
    {"It had rained for most of the week, and nobody wanted to go out."},
    {"The server reboots every night at three.", "When does the computer restart?"},
    {"Sales fell in the second quarter, mostly because of a strike at the port.", "Why did revenue drop?"},
    {"He said that he would think about it, but he never wrote back."},
    {"The tenant must give sixty days of notice before moving out.",
     "How early does the renter have to announce that she is leaving?"},
    {"Most of the chapter is about something else entirely."},
    {"Her grandfather repaired violins in a shed behind the house.", "Which instruments did the old man fix?"},
    {"The results are summarised below, together with their limits."},
    {"The lake is home to a rare kind of frog.", "Which unusual animal lives in the water?"},
    {"They walked on in silence until the road forked."},
    {"The password expires after ninety days.", "How long is a login valid?"},
    {"Nothing in this section applies to earlier versions."},
    {"The museum was designed by a Finnish architect named Saari.", "Who drew the plans for the gallery?"},
    {"She laughed, and then looked as though she wished she had not."},
    {"Bake the dough for twenty minutes, until it is golden.", "How long does the bread stay in the oven?"},
    {"Opinions differ, as they usually do."},
    {"The goalkeeper missed the final with a broken thumb.", "Which injury kept the player out of the match?"},
    {"By then it was too late to change the plan."},
    {"The tablets should be swallowed with milk.", "What should one drink with the medicine?"},
    {"A second copy was made, and promptly lost."},
    {"The airline refunds tickets only in vouchers.", "How do passengers get their money back?"},
    {"All this took rather longer than expected."},
    {"The volcano last erupted in 1902.", "When did the mountain spew lava?"},
    {"The engine overheated because a hose had split.", "What was wrong with the motor?"},
    {"No one could remember who had first suggested it."},
    {"The children named their rabbit Biscuit.", "What is the pet called?"},
    {"The function returns null if the file is missing.", "What does the routine give for a path that does not exist?"},
    {"The firm moved its headquarters to Lyon.", "Where is the company based now?"},
    {"That, at least, is how the story is usually told."}};

}  // namespace

Passes Calibrate(Sequence empty, SkimCalibration& found) {
  const Engine& engine = empty.plan->engine();
  Window window(engine);
  for (const Sentence& sentence : kSentences) {
    const std::vector<Token> tokens = engine.vocabulary().Plain(Cat(' ', sentence.text));
    if (window.tokens.size() + tokens.size() > engine.info().context * 3 / 4) break;
    window.Add(tokens);
  }
  const Stopwatch watch;
  co_yield Prefiller(empty).Append(window.tokens, Purpose::kWithinText);
  found.seconds_per_token = watch.seconds() / static_cast<double>(window.tokens.size());

  co_yield [&] { Residency(empty).Rest(); };

  std::vector<RetrievalHead> all;
  for (const HeadId id : empty.cache.shape().ids) {
    for (size_t member = 0; member < empty.cache.shape().layers[id.layer].group; ++member)
      all.push_back({id.index, member});
  }
  std::vector<size_t> asked(window.passages.size());
  std::iota(asked.begin(), asked.end(), 0);
  std::erase_if(asked, [](size_t index) { return kSentences[index].question == nullptr; });
  std::vector<std::vector<Token>> questions(asked.size());
  std::ranges::transform(asked, questions.begin(),
                         [&](size_t index) { return ProbeOf(engine, kSentences[index].question); });
  std::vector<Matrix> attention;
  co_yield Probe(empty, window, questions, all, attention);
  // How much more a question attends to its own sentence than to another's.
  std::vector<float> merits(all.size());
  for (size_t question = 0; question < asked.size(); ++question) {
    for (size_t head = 0; head < all.size(); ++head) {
      for (const size_t other : asked)
        merits[head] += attention[question][head][asked[question]] - attention[question][head][other];
    }
  }
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t head) { return merits[head]; });
  order.resize(std::min(order.size(), kRetrievalHeads));
  for (const size_t head : order) found.heads.push_back(all[head]);
}

}  // namespace kvsift

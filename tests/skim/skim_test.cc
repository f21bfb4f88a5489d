#include <gmock/gmock.h>

#include <numeric>

#include "cache/evicting/head_view.h"
#include "kvsift/document.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"
#include "skim/probe.h"
#include "skim/skim_text.h"
#include "skim/window_note.h"
#include "support/families.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

class SkimFamily : public testing::TestWithParam<std::string> {};
KVSIFT_FOR_EACH_FAMILY(SkimFamily);

TEST_P(SkimFamily, AProbeIsTheAttentionKernelsMeanWeightForEachQuestionInMemoryAndOnDisk) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .micro_batch = 128});
  Window window(model.engine());
  for (const size_t size : {40, 7, 150, 30}) window.Add(RandomTokens(model, size, size));
  const std::vector<std::vector<Token>> questions = {model.Tokenize("Who cooks?"),
                                                     model.Tokenize("When is the boat due?")};
  const auto read = [&](const Compression& compression) {
    Sequence sequence(MakePlan(model, InF32(compression)));
    Drive(Prefiller(sequence).Append(window.tokens));
    return sequence;
  };
  for (const bool is_on_disk : {false, true}) {
    Sequence full = read({});
    Residency(full).Rest();
    full.streams = is_on_disk;
    if (is_on_disk) full.cache.full().Evict(0);
    const HeadId id = full.cache.shape().ids.back();
    const size_t member = full.cache.shape().layers[id.layer].group - 1;
    std::vector<Matrix> attention;
    Drive(Probe(full, window, questions, std::array{RetrievalHead{id.index, member}}, attention));
    for (size_t index = 0; index < questions.size(); ++index) {
      Sequence plain = read({.method = "knorm", .ratio = 0});
      plain.cache.heads().signals().ResizeRings(questions[index].size(), 0);
      Drive(plain.Pass(questions[index], {.rings = true}, Purpose::kWithinText));
      std::vector<float> weights(plain.cache.tokens_seen());
      HeadView(plain.cache.heads(), id).RecentAttention({.tokens = questions[index].size(), .member = member}, weights);
      for (size_t passage = 0; passage < window.passages.size(); ++passage) {
        const auto own = std::span(weights).subspan(window.passages[passage].begin, window.passages[passage].size());
        const float expected = std::accumulate(own.begin(), own.end(), 0.0F);
        ASSERT_NEAR(attention[index][0][passage], expected, 1e-2 * expected + 1e-9);
      }
    }
  }
}

TEST_P(SkimFamily, TheAnswerIsTheSameWhereverTheWindowsWait) {
  const Model model(FamilyPath(GetParam()), {.threads = 1, .context = 512});
  const std::string text = ContentOf("examples/station-handbook.txt").substr(0, 5000);
  const TemporaryFolder folder("shelf");
  const auto ask = [&](bool has_shelf, size_t unread) {
    Document document(model, text, InF32({.method = "skim(room=100)"}));
    if (has_shelf) document.UseShelf({folder.path});
    EXPECT_EQ(document.estimate().unread_tokens, unread * document.estimate().tokens);
    document.Read();
    EXPECT_EQ(document.estimate().unread_tokens, 0);
    const Generation answer = document.Ask("Who cooks?", {.max_tokens = 6, .temperature = 0});
    EXPECT_FALSE(answer.exact);
    EXPECT_LE(answer.share_seen * static_cast<double>(document.stats().tokens_seen), 100);
    EXPECT_GT(document.stats().tokens_seen, 1024);
    return std::pair(document.kept_map().pieces, answer.tokens);
  };
  const auto spilled = ask(false, 1);
  EXPECT_EQ(ask(true, 1), spilled);
  EXPECT_EQ(ask(true, 0), spilled);
}

TEST(WindowNote, ComesBackExactlyAndIsEmptyUnlessItSuitsTheModel) {
  const IndexedShape shape(MakePlan(TinyModel(), {}).shape);
  const WindowNote note{.heads = {{1, 0}, {0, 0}}, .ends = {9, 30}, .usual = {0.1F, 3e-9F}};
  const std::string text = note.Text({{"a.txt"}});
  const WindowNote back = WindowNote::Parse(text, shape);
  EXPECT_EQ(std::tie(back.heads, back.ends, back.usual), std::tie(note.heads, note.ends, note.usual));
  EXPECT_EQ(LayoutInNote(text, 30).at(0).name, "a.txt");
  for (size_t size = 0; size < text.size(); ++size)
    EXPECT_TRUE(WindowNote::Parse(text.substr(0, size), shape).heads.empty());
  for (const WindowNote& wrong : {WindowNote{{{shape.ids.size(), 0}}, {9}, {1}}, WindowNote{{{0, 1000}}, {9}, {1}},
                                  WindowNote{{{0, 0}}, {9}, {}}, WindowNote{{{0, 0}}, {9}, {-1}}})
    EXPECT_TRUE(WindowNote::Parse(wrong.Text({}), shape).heads.empty());
}

TEST(SkimText, PunctuationPushesOutNoPassage) {
  const Model& model = DemoModel();
  std::vector<Token> tokens;
  Layout layout;
  PlaceFiles(model, {.read = {{"a", "***\n\nThe boat is due at nine."}}, .shows_names = false}, false, tokens, layout);
  const SkimText text(model.engine(), tokens, layout, {100, 512, 0.3});
  ASSERT_EQ(text.passages().size(), 2);
  EXPECT_THAT(text.Choose(std::array{1.0F, 0.01F}, {}).passages, testing::ElementsAre(1));
}

TEST(SkimText, AnExcerptHasItsFilesNamesItsTablesHeadsAndTheLinesThatItCameFrom) {
  const Model& model = DemoModel();
  const Files files{{{"a.txt", "The first line is this one.\n\nThe third line is this one. It goes on for a while."},
                     {"b.csv", "port,boats\nLarkby,77\nSkerry,12\nTarn,3"}}};
  std::vector<Token> tokens;
  Layout layout;
  PlaceFiles(model, files, false, tokens, layout);
  const SkimText text(model.engine(), tokens, layout, {100, 512, 0});
  std::vector<float> scores;
  for (size_t index = 0; index < text.passages().size(); ++index) {
    const std::string passage = model.Detokenize(text.TokensOf(index));
    scores.push_back(passage.find("third") != std::string::npos || passage.starts_with("Skerry") ? 1 : 0);
  }
  const Excerpt excerpt = text.ExcerptOf({text.Best(scores, 100)}, {});
  EXPECT_EQ(model.Detokenize(excerpt.tokens),
            "File: a.txt\n\nThe third line is this one.\n\nFile: b.csv\n\nport,boats\n\n\nSkerry,12\n");
  std::vector<std::pair<std::string, size_t>> places;
  for (const PlacedFile& run : excerpt.layout) places.emplace_back(run.name, run.first_line);
  EXPECT_THAT(places, testing::ElementsAre(std::pair("a.txt", 3), std::pair("b.csv", 1), std::pair("b.csv", 3)));
}

}  // namespace
}  // namespace kvsift

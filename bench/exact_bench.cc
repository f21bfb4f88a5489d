// Measures `exact` and `recall` on a real document, side by side with `none` and stock llama.cpp.
#include <cstdio>

#include "documents/layout.h"
#include "kvsift/bytes.h"
#include "kvsift/document.h"
#include "kvsift/text.h"
#include "saved_text.h"
#include "session/residency.h"

namespace kvsift {
namespace {

constexpr size_t kAnswerTokens = 80;

/// So that the weights, llama.cpp's work buffers and the program's code are resident.
void WarmUp(const Model& model) {
  Session(model, {.method = "none"}).Read(RandomTokens(model, model.engine().micro_batch(), 1));
  Document(model, "A text.", {.method = "exact", .budget = 8})
      .Ask(kQuestions[0], {.max_tokens = 40, .ignore_eos = true});
  // The logits of a long draft.
  VerifyAnyTokens(Sequence(MakePlan(model, {.method = "none"})), kMostTreeTokens);
}

/// Reads the text, and between its passes the same tokens under `none`, which it saves beside the other cache.
void MeasureReading(const Model& model, const std::string& text, size_t limit, const std::string& path) {
  Session whole(model, {.method = "none"});
  std::vector<Token> context = PromptForDocument(model, MakeChatFrame(model.engine(), PromptOptions()), "", {}).context;
  Layout layout;
  PlaceFiles(model, {.read = {{"text", text}}, .shows_names = false}, false, context, layout);
  double whole_seconds = 0;
  double seconds = 0;
  ResidentPeak peak;
  Document document(model, text, {.kv_memory = limit});
  Stopwatch watch;
  document.Read({.on_progress = [&](size_t done, size_t total) {
    seconds += watch.seconds();
    peak.Pause();
    const size_t end = done == total ? done : RoundDown(done, model.engine().micro_batch());
    whole_seconds += Seconds([&] { whole.Append(std::span(context).first(end).subspan(whole.stats().tokens_seen)); });
    peak.Resume();
    watch = Stopwatch();
  }});
  seconds += watch.seconds();
  const size_t tokens = document.stats().tokens_seen;
  std::printf("reading %zu tokens: %.0f a second, %.2fx none; resident peak %.2fx the limit of %s\n", tokens,
              Over(tokens, seconds), whole_seconds / seconds, Over(peak.Pause(), limit), FormatBytes(limit).c_str());
  document.Save(path);
  whole.Save(path + ".none");
}

void MeasureFirstToken(const Model& model, const std::string& path) {
  double streaming = 0;
  double first = 0;
  for (const char* question : kQuestions) {
    streaming += StreamingSeconds(path);
    first += Seconds([&] { Document::Load(model, path).Ask(question, {.max_tokens = 0}); });
  }
  const size_t bytes = CacheFile(path, Checks::kButCheckedPages).info().file_bytes;
  std::printf("the disk streams %.2f GB/s; first token from the saved cache: %.0f ms, %.2f streamings\n",
              Over(bytes * kQuestions.size(), streaming) / 1e9, Over(1000 * first, kQuestions.size()),
              first / streaming);
}

/// The speed of answers with lookup, over that without.
void CompareLookup(const char* name, std::span<Sequence> asked) {
  std::array<double, 2> seconds{};
  Drafts drafts;
  for (Sequence& start : asked) {
    Residency(start).MakeRoomForForks();
    for (const bool lookup : {false, true}) {
      const Sampling sampling{.max_tokens = kAnswerTokens, .temperature = 0, .ignore_eos = true, .lookup = lookup};
      Sequence sequence = start;
      Drafts own;
      seconds.at(lookup ? 1 : 0) += Seconds([&] { own = Answer(sequence, sampling).drafts; });
      if (lookup) drafts = drafts + own;
    }
  }
  std::printf("%s, %s: %.1f tokens/s, %.2fx that without lookup; %zu of %zu drafted tokens accepted\n",
              asked[0].plan->name.c_str(), name, Over(kAnswerTokens * asked.size(), seconds[1]),
              seconds[0] / seconds[1], drafts.accepted, drafts.drafted);
}

/// Quotations are given their first words, since a small model would often write something else.
void MeasureLookup(const Model& model, const std::string& text, const std::string& path, size_t limit) {
  for (const Compression& compression : {Compression{.method = "none"}, {.method = "exact", .kv_memory = limit}}) {
    std::vector<Sequence> asked;
    for (const size_t fifth : {1, 2, 3, 4}) {
      asked.push_back(Asked(Open(model, path, compression), "Quote a paragraph of this text word for word."));
      const size_t paragraph = text.find("\n\n", fifth * text.size() / 5);
      const std::vector<Token> start = model.Tokenize(text.substr(std::min(paragraph, text.size() - 2) + 2));
      Drive(Prefiller(asked.back()).Append(std::span(start).first(std::min<size_t>(start.size(), 16))));
    }
    CompareLookup("quoting", asked);
    asked.clear();
    for (const char* question : std::span(kQuestions).first(4))
      asked.push_back(Asked(Open(model, path, compression), question));
    CompareLookup("summarising and explaining", asked);
  }
}

/// Asks about ten places in the text, greedily and with a seed. Each side has read the text by itself.
void CompareAnswers(const Model& model, const std::string& text, const std::string& path, size_t limit) {
  constexpr size_t kPrompts = 10;
  constexpr size_t kTokens = 128;
  constexpr std::array kRequests = {"Explain this: ", "Summarise the part with: ", "Quote what follows: "};
  Sequence whole = Open(model, path + ".none", {.method = "none"});
  const Sequence exact = Open(model, path, {.method = "exact", .kv_memory = limit});
  whole.collector.frame = exact.collector.frame;
  const std::vector<Token> tokens = model.Tokenize(text);
  size_t same_tokens = 0;
  size_t same_logits = 0;
  std::array<double, 2> seconds{};
  for (size_t index = 0; index < kPrompts; ++index) {
    const std::string words = model.Detokenize(std::span(tokens).subspan(index * (tokens.size() - 8) / kPrompts, 8));
    const std::string question = kRequests.at(index % kRequests.size()) + words.substr(0, ValidUtf8Prefix(words));
    const Sequence asked = Asked(whole, question);
    for (const float temperature : {0.0F, 0.8F}) {
      const Sampling sampling{.max_tokens = kTokens, .temperature = temperature, .seed = index, .ignore_eos = true};
      std::array sides = {asked, Asked(exact, question)};
      std::array<std::vector<Token>, 2> answers;
      for (size_t side = 0; side < sides.size(); ++side)
        seconds.at(side) += Seconds([&] { answers.at(side) = Answer(sides.at(side), sampling).tokens; });
      same_tokens += answers[0] == answers[1] ? 1 : 0;
      same_logits += sides[0].logits == sides[1].logits ? 1 : 0;
    }
  }
  std::printf("of %zu answers, %zu have the tokens of none, and %zu its last logits; %.1f tokens/s against %.1f\n",
              2 * kPrompts, same_tokens, same_logits, Over(2 * kPrompts * kTokens, seconds[1]),
              Over(2 * kPrompts * kTokens, seconds[0]));
}

void Run(const std::vector<std::string>& arguments) {
  const Model model(arguments[0]);
  const std::string text = ReadTextFile(arguments[1]);
  const std::string& path = arguments[2];
  const size_t limit = model.engine().facts().FullBytes(model.Tokenize(text).size()) / 16;
  WarmUp(model);
  std::vector<std::string> rows;
  for (const std::string& part : std::span(arguments).subspan(3)) {
    if (part == "read") {
      MeasureReading(model, text, limit, path);
      MeasureFirstToken(model, path);
    } else if (part == "quote") {
      MeasureLookup(model, text, path, limit);
    } else if (part == "same") {
      CompareAnswers(model, text, path, limit);
    } else {
      rows.push_back(part);
    }
    std::fflush(stdout);
  }
  if (!rows.empty()) MeasureDecoding(model, path, rows);
}

}  // namespace
}  // namespace kvsift

int main(int argc, char** argv) {
  return kvsift::RunParts(
      {argv + 1, argv + argc}, kvsift::Run,
      "usage: kvsift_exact_bench MODEL TEXT CACHE.kvs PART...\n"
      "A part is `read`, which writes the caches; `quote`; `same`; or a row of decoding, such as 1/16:slow:sampled.\n"
      "A row starts with the limit's share of the cache, where 1 is no limit. Then `slow` and `fast` pace the disk "
      "to\n"
      "6 and 2 of stock's steps for the whole cache, `sampled` takes the default sampling, `recall` is that method,\n"
      "`portable` reads as on a Mac or a file system with no direct I/O,\n"
      "`steps` drafts nothing in memory, and `clients` has a service answer one client and then eight.\n");
}

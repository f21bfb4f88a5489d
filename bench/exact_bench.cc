// Measures `exact` and `recall` on a real document, side by side with `none` and stock llama.cpp.
#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/stopwatch.h"
#include "documents/layout.h"
#include "eval/random_tokens.h"
#include "kvsift/bytes.h"
#include "kvsift/document.h"
#include "kvsift/text.h"
#include "platform/machine.h"
#include "platform/read_queue.h"
#include "runtime/stock_session.h"
#include "runtime/templates/chat_frame.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"
#include "store/cache_file.h"

namespace kvsift {
namespace {

constexpr size_t kAnswerTokens = 80;
constexpr size_t kStockSteps = 12;
constexpr size_t kLongDraft = 30;
constexpr std::array kQuestions = {"Summarise this text in detail.",
                                   "Summarise the last third of this text.",
                                   "Explain why this text was written, and for whom.",
                                   "Explain what happens when someone breaks its rules.",
                                   "Quote its first paragraph word for word.",
                                   "Quote the passage about warranty word for word."};

double Seconds(const std::function<void()>& work) {
  const Stopwatch watch;
  work();
  return watch.seconds();
}

double Over(auto amount, auto whole) { return static_cast<double>(amount) / static_cast<double>(whole); }

/// The time to read a file once with direct I/O, four mebibytes at a time.
double StreamingSeconds(const std::string& path) {
  constexpr size_t kBytes = size_t{1} << 20;
  const File opened = OpenForReading(path, "cache file");
  const DiskFile file(opened.get(), path);
  const size_t size = FileSize(opened.get());
  const Sectors buffers = AllocateSectors(4 * kBytes);
  ReadQueue queue;
  size_t offset = 0;
  const std::function<void(size_t)> submit = [&](size_t tag) {
    for (bool is_pending = false; !is_pending && offset < size; offset += kBytes)
      is_pending =
          queue.Submit(tag, {&file, offset, {&buffers[tag * kBytes], kBytes}, std::min(kBytes, size - offset)});
  };
  return Seconds([&] {
    for (size_t tag = 0; tag < 4; ++tag) submit(tag);
    while (queue.pending() > 0) queue.Collect({}, submit);
  });
}

Sequence Open(const Model& model, const std::string& path, const Compression& compression) {
  return CacheFile(path, Checks::kButCheckedPages).Load(MakePlan(model, compression), nullptr);
}

Sequence Asked(Sequence fork, const std::string& question) {
  const Model& model = fork.plan->model;
  Drive(Prefiller(fork).Append(PromptForQuestion(model, question, fork.collector.frame.turn_end, {})));
  return fork;
}

Generation Answer(Sequence& sequence, const Sampling& sampling) {
  return Generate(std::array{&sequence}, sampling, {})[0];
}

/// What some work adds to the resident memory at its peak.
class ResidentPeak {
 public:
  ResidentPeak() { Resume(); }
  void Resume() {
    TrimHeap();
    ResetPeakResidentBytes();
    base_ = SaturatingSub(ResidentBytes(), held_);
    mapped_ = MappedBytes();
  }
  size_t Pause() {
    // The system may have dropped some of the weights' pages, and they would count as they come back.
    base_ += SaturatingSub(MappedBytes(), mapped_);
    most_ = std::max(most_, SaturatingSub(PeakResidentBytes(), base_));
    TrimHeap();
    held_ = SaturatingSub(ResidentBytes(), base_);
    return most_;
  }

 private:
  static size_t MappedBytes() { return SaturatingSub(ResidentBytes(), AnonymousBytes()); }

  size_t mapped_ = 0;
  size_t base_ = 0;
  size_t held_ = 0;
  size_t most_ = 0;
};

/// So that the weights, llama.cpp's work buffers and the program's code are resident.
void WarmUp(const Model& model) {
  Session(model, {.method = "none"}).Read(RandomTokens(model, model.engine().micro_batch(), 1));
  Document(model, "A text.", {.method = "exact", .budget = 8})
      .Ask(kQuestions[0], {.max_tokens = 40, .ignore_eos = true});
  // The logits of a long draft.
  Sequence sequence(MakePlan(model, {.method = "none"}));
  const std::function<bool(std::span<const float>)> accepts = [](std::span<const float> /*logits*/) { return true; };
  sequence.Append(RandomTokens(model, kLongDraft + 1, 1), {}, TokenRole::kPrompt);
  model.engine().Forward({.cache = &sequence.cache,
                          .tokens = kLongDraft + 1,
                          .logits = &sequence.logits,
                          .attends_to_full = true,
                          .drafted = kLongDraft,
                          .accepts = &accepts},
                         {});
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

void MeasureDecoding(const Model& model, const std::string& path, size_t share) {
  const Sequence whole = Open(model, path, {.method = "none"});
  const size_t tokens = whole.cache.tokens_seen();
  const size_t limit = whole.Stats().full_bytes / share;
  const Sampling sampling{.max_tokens = kAnswerTokens, .temperature = 0, .ignore_eos = true, .lookup = false};
  StockSession flash(model, tokens + kStockSteps * kQuestions.size(), true, CacheType::kF16);
  StockSession plain(model, tokens + kStockSteps * kQuestions.size(), false, CacheType::kF16);
  const std::array stocks = {&flash, &plain};
  for (StockSession* stock : stocks) stock->Fill(tokens);
  Sequence small(MakePlan(model, {.method = "none"}));
  Drive(Prefiller(small).Append(RandomTokens(model, tokens / share, 1)));

  std::array<double, 2> stock_seconds{};
  double exact_seconds = 0;
  double recall_seconds = 0;
  double allowed_seconds = 0;
  size_t resident = 0;
  Drafts drafts;
  for (const char* question : kQuestions) {
    for (size_t index = 0; index < stocks.size(); ++index) {
      for (const Token& token : RandomTokens(model, kStockSteps, 1))
        stock_seconds[index] += Seconds([&] { stocks[index]->Feed({&token, 1}); });
    }
    ResidentPeak peak;
    Sequence exact = Asked(Open(model, path, {.method = "exact", .kv_memory = limit}), question);
    exact.cache.disk_read_bytes = 0;
    Drafts own;
    exact_seconds += Seconds([&] { own = Answer(exact, sampling).drafts; });
    resident = std::max(resident, peak.Pause());
    drafts = drafts + own;

    // Its drafts at the speed of a short cache; and for each round, the disk or a pass from memory, whichever is
    // slower.
    const double rounds = Over(exact.cache.disk_read_bytes, exact.Stats().disk_bytes);
    Sequence stepping = small;
    Sequence verifying = whole;
    const double step = Seconds([&] {
                          for (const Token token : RandomTokens(model, kStockSteps, 1)) Drive(Step(stepping, token));
                        }) /
                        kStockSteps;
    const auto round = RandomTokens(model, static_cast<size_t>(Over(own.drafted, rounds) + 1.5), 1);
    const double pass = Seconds([&] { Drive(Prefiller(verifying).Append(round)); });
    allowed_seconds += static_cast<double>(own.drafted) * step + rounds * std::max(pass, StreamingSeconds(path));

    Sequence recall = Asked(Open(model, path, {.method = "recall", .kv_memory = limit}), question);
    recall_seconds += Seconds([&] { Answer(recall, sampling); });
  }
  const double stock = Over(kStockSteps * kQuestions.size(), std::ranges::min(stock_seconds));
  const size_t made = kAnswerTokens * kQuestions.size();
  std::printf(
      "1/%zu: %.1f%% accepted of %zu; stock %.1f tokens/s; exact %.2fx, in %.2fx the time that its parts allow; "
      "recall %.2fx; resident peak %.2fx the limit\n",
      share, 100 * drafts.acceptance().value_or(0), drafts.accepted + drafts.rejected, stock,
      Over(made, exact_seconds) / stock, exact_seconds / allowed_seconds, Over(made, recall_seconds) / stock,
      Over(resident, limit));
}

/// Decodes under limits that hold most of the cache, in turn with no limit.
void MeasureNearlyResident(const Model& model, const std::string& path) {
  const Sampling sampling{.max_tokens = kAnswerTokens, .temperature = 0, .ignore_eos = true};
  const Sequence whole = Open(model, path, {});
  const size_t bytes = whole.Stats().full_bytes;
  std::printf("the disk streams %.2f GB/s\n", Over(bytes, StreamingSeconds(path)) / 1e9);
  for (const double share : {0.98, 0.875, 0.5}) {
    std::array<double, 2> seconds{};
    size_t streamed = 0;
    for (const char* question : std::span(kQuestions).first(3)) {
      Sequence resident = Asked(whole, question);
      Sequence limited =
          Asked(Open(model, path, {.kv_memory = static_cast<size_t>(share * static_cast<double>(bytes))}), question);
      seconds[0] += Seconds([&] { Answer(resident, sampling); });
      seconds[1] += Seconds([&] { Answer(limited, sampling); });
      streamed = std::max(streamed, limited.cache.full().streamed());
    }
    std::printf("at %g of the cache: a pass reads %.1f%% of it; %.1f tokens/s, %.2fx that in memory\n", share,
                100 * Over(streamed, whole.cache.tokens_seen()), Over(3 * kAnswerTokens, seconds[1]),
                seconds[0] / seconds[1]);
  }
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
  for (const std::string& part : std::span(arguments).subspan(3)) {
    if (part == "read") {
      MeasureReading(model, text, limit, path);
      MeasureFirstToken(model, path);
    } else if (part == "quote") {
      MeasureLookup(model, text, path, limit);
    } else if (part == "near") {
      MeasureNearlyResident(model, path);
    } else if (part == "same") {
      CompareAnswers(model, text, path, limit);
    } else {
      MeasureDecoding(model, path, std::max<size_t>(std::stoul(part), 1));
    }
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace kvsift

int main(int argc, char** argv) try {
  if (argc < 5) {
    std::fputs(
        "usage: kvsift_exact_bench MODEL TEXT CACHE.kvs PART...\n"
        "A part is `read`, which writes the caches; N, to decode in 1/N of the full cache; `quote`; `same`;\n"
        "or `near`, to decode just under the cache's size.\n",
        stderr);
    return 2;
  }
  kvsift::Run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

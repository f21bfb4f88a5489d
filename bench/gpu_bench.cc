// Counts what a GPU is asked to do for a real text, on the simulated one and beside stock llama.cpp.
#include <cstdio>

#include "kvsift/bytes.h"
#include "kvsift/document.h"
#include "kvsift/text.h"
#include "runtime/backend.h"
#include "runtime/stock_session.h"
#include "saved_text.h"
#include "session/residency.h"
#include "simulated_gpu.h"

namespace kvsift {
namespace {

using simulated::Counts;

constexpr size_t kSteps = 256;
constexpr size_t kShare = 16;

Counts CountsOf(const std::function<void()>& work) {
  simulated::TakeCounts();
  work();
  return simulated::TakeCounts();
}

void PrintSteps(const char* name, const Counts& counts) {
  std::printf("%s, per token: %.2f synchronisations, %.1f nodes, %.0f bytes uploaded; %zu of %zu graphs changed\n",
              name, Over(counts.synchronisations, kSteps), Over(counts.nodes, kSteps),
              Over(counts.uploaded_bytes, kSteps), counts.changed_graphs, counts.graphs);
}

void CountSteps(const std::string& model_path, const std::string& text, const std::string& path) {
  const Model model(model_path);
  const std::vector<Token> tokens = model.Tokenize(text);
  Session session = Session::Load(model, path);
  StockSession stock(model, session.stats().tokens_seen + kSteps + 2, true, CacheType::kF16);
  stock.Fill(session.stats().tokens_seen);
  const auto count = [&](const char* name, const std::function<void(std::span<const Token>)>& step) {
    for (size_t index = 0; index < 2; ++index) step({&tokens[index], 1});
    PrintSteps(name, CountsOf([&] {
                 for (const Token& token : std::span(tokens).subspan(2, kSteps)) step({&token, 1});
               }));
  };
  count("stock", [&](std::span<const Token> token) { stock.Feed(token); });
  count("kvsift", [&](std::span<const Token> token) { session.Force(token); });
}

void PrintPeak(const Model& model, const Counts& counts) {
  std::printf("the cache's peak on the GPU is %s, of a limit of %s; the GPU's own is %s\n",
              FormatBytes(model.engine().GpuPeakBytes()).c_str(), FormatBytes(model.info().kv_gpu_memory).c_str(),
              FormatBytes(counts.peak_bytes).c_str());
}

/// With no options, on a card that has the room for the cache that is given.
Model OnCardWith(const std::string& model_path, size_t room, size_t micro_batch) {
  const size_t total = simulated::Card().bytes;
  const size_t rest = total - total / 32 - Model(model_path, {.micro_batch = micro_batch}).info().kv_gpu_memory;
  simulated::SetCard({.bytes = (rest + room) / 31 * 32});
  Model model(model_path, {.micro_batch = micro_batch});
  std::printf("a card of %s has %s of the weights and %zu layers\n", FormatBytes((rest + room) / 31 * 32).c_str(),
              FormatBytes(model.info().gpu_weight_bytes).c_str(), model.info().gpu_layers);
  return model;
}

void CountAnswers(const Model& model, const std::string& path) {
  Engine& engine = model.engine();
  size_t tokens = 0;
  size_t bytes = 0;
  Drafts drafts;
  Counts all;
  PassCosts::Totals totals;
  for (const char* question : std::span(kQuestions).first(3)) {
    Sequence sequence = Asked(Open(model, path, {}), question);
    bytes = sequence.Stats().full_bytes;
    const PassCosts::Totals before = engine.costs().totals();
    const Counts counts = CountsOf([&] {
      const Generation answer = Answer(sequence, {.max_tokens = 80, .temperature = 0});
      tokens += answer.tokens.size();
      drafts = drafts + answer.drafts;
    });
    totals.passes += engine.costs().totals().passes - before.passes;
    totals.tokens += engine.costs().totals().tokens - before.tokens;
    for (const auto field : {&Counts::uploaded_bytes, &Counts::downloaded_bytes, &Counts::attended})
      all.*field += counts.*field;
    all.peak_bytes = std::max(all.peak_bytes, counts.peak_bytes);
  }
  std::printf(
      "%zu tokens: %.1f a pass of %.1f, with %.1f%% accepted; a round uploads %.3f of the cache, and fetches %s\n",
      tokens, Over(tokens, totals.passes), totals.tokens / totals.passes, 100 * drafts.acceptance().value_or(0),
      Over(all.uploaded_bytes, bytes) / totals.passes,
      FormatBytes(static_cast<size_t>(Over(all.downloaded_bytes, totals.passes))).c_str());
  PrintPeak(model, all);
}

void CountReading(const Model& model, const std::string& text) {
  Document document(model, text);
  const Counts counts = CountsOf([&] { document.Read(); });
  const size_t bytes = document.stats().full_bytes;
  std::printf("reading %zu tokens in batches of %zu uploads %.2f times the cache, and fetches %.2f\n",
              document.stats().tokens_seen, model.info().micro_batch, Over(counts.uploaded_bytes, bytes),
              Over(counts.downloaded_bytes, bytes));
  PrintPeak(model, counts);
  std::printf("%s\n", document.Ask(kQuestions[4], {.max_tokens = 24, .temperature = 0}).text.c_str());
}

/// For a model with f32 weights, on the start of the text.
void CompareLogits(const std::string& model_path, const std::string& text) {
  constexpr size_t kTokens = 2600;
  const auto logits_with = [&](const ModelOptions& options) {
    const Model model(model_path, options);
    const std::vector<Token> tokens = model.TokenizePrompt(text);
    Session session(model, {.key_type = CacheType::kF32, .value_type = CacheType::kF32});
    session.Read(std::span(tokens).first(kTokens));
    session.Force(std::span(tokens).subspan(kTokens, 4));
    return std::vector(session.logits().begin(), session.logits().end());
  };
  const std::vector<float> expected = logits_with({.gpu_layers = 0});
  for (const std::optional<size_t> limit : {std::optional<size_t>(), {size_t{16} << 20}}) {
    const std::vector<float> got = logits_with({.kv_gpu_memory = limit});
    float most = 0;
    for (size_t token = 0; token < got.size(); ++token) most = std::max(most, std::abs(got[token] - expected[token]));
    std::printf("%s, no logit is further than %.1e from the CPU's\n", limit ? "staged" : "all on the card", most);
  }
}

void Run(const std::vector<std::string>& arguments) {
  const std::string text = ReadTextFile(arguments[1]);
  const std::string& path = arguments[2];
  const size_t bytes = CacheFile(path, Checks::kButCheckedPages).info().stats.full_bytes;
  CpuDevice();
  simulated::Register();
  for (const std::string& part : std::span(arguments).subspan(3)) {
    simulated::SetCard({});
    if (part == "steps") {
      CountSteps(arguments[0], text, path);
    } else if (part == "logits") {
      CompareLogits(arguments[0], text);
    } else if (part == "read") {
      CountReading(OnCardWith(arguments[0], bytes / kShare, 2048), text);
    } else {
      CountAnswers(OnCardWith(arguments[0], bytes / std::stoul(part), 0), path);
    }
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace kvsift

int main(int argc, char** argv) {
  return kvsift::RunParts(
      {argv + 1, argv + argc}, kvsift::Run,
      "usage: kvsift_gpu_bench MODEL TEXT CACHE.kvs PART...\n"
      "A part is `steps`, with all of the cache on the card; `read`, with room for a sixteenth; `logits`; or a "
      "number\n"
      "such as 16, for answers with room for that part of it. `kvsift compress` makes the cache.\n");
}

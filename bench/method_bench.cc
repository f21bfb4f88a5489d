// Times each method's reading of 6,000 tokens at ratio 0.75 against `none`.
// Usage: kvsift_method_bench MODEL TEXT_FILE METHOD...
//
// A machine's speed drifts by more than the differences sought, so the readers take turns after every forward pass.
#include <algorithm>
#include <cstdio>
#include <deque>
#include <exception>

#include "base/stopwatch.h"
#include "kvsift/session.h"
#include "kvsift/text.h"
#include "session/batcher.h"
#include "session/planner.h"
#include "session/prefiller.h"

namespace kvsift {
namespace {

constexpr size_t kTokens = 6000;
constexpr size_t kQuestionTokens = 16;

struct Reader {
  Reader(const Plan& plan, std::span<const Token> tokens)
      : sequence(plan),
        prefiller(sequence),
        strand{prefiller.Read(tokens.first(kTokens - kQuestionTokens), tokens.last(kQuestionTokens), 0)} {
    strand.Resume();
  }

  void Step() {
    const Stopwatch watch;
    strand.passes.disk_work() != nullptr ? strand.Resume(strand.DoDiskWork())
                                         : void(Batcher().Step(std::array{&strand}));
    seconds += watch.seconds();
    if (strand.failure) std::rethrow_exception(strand.failure);
  }

  Sequence sequence;
  Prefiller prefiller;
  Strand strand;
  double seconds = 0;
};

void Run(std::vector<std::string> arguments) {
  const Model model(arguments.at(0));
  std::vector<Token> tokens = model.Tokenize(ReadTextFile(arguments.at(1)));
  for (size_t i = 0; tokens.size() < kTokens; ++i) tokens.push_back(tokens.at(i));
  arguments[1] = "none";

  std::deque<Reader> readers;
  for (const std::string& method : std::span(arguments).subspan(1))
    readers.emplace_back(MakePlan(model, {.method = method, .ratio = 0.75}), std::span(tokens).first(kTokens));
  while (!std::ranges::all_of(readers, [](const Reader& reader) { return reader.strand.is_done; })) {
    for (Reader& reader : readers) {
      if (!reader.strand.is_done) reader.Step();
    }
  }
  for (const Reader& reader : readers) {
    const CacheStats stats = reader.sequence.Stats();
    std::printf("%6.2f s  %.2fx  %5.1f%% of the full cache  %s\n", reader.seconds, reader.seconds / readers[0].seconds,
                100 * static_cast<double>(stats.bytes) / static_cast<double>(stats.full_bytes), stats.method.c_str());
  }
}

}  // namespace
}  // namespace kvsift

int main(int argc, char** argv) try { kvsift::Run({argv + 1, argv + argc}); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\nUsage: kvsift_method_bench MODEL TEXT_FILE METHOD...\n", error.what());
  return 1;
}

// Times each method's reading of 6,000 tokens at ratio 0.75 against `none`.
// Usage: kvsift_method_bench MODEL TEXT_FILE METHOD...
//
// A machine's speed drifts by more than the differences sought, so the readers take turns after every forward pass.
// They are coroutines: threads would each start an OpenMP team, and those would spin against each other.
#include <ucontext.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <exception>

#include "kvsift/session.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

constexpr size_t kTokens = 6000;
constexpr size_t kQuestionTokens = 16;

struct Reader {
  Session session;
  std::span<const Token> tokens;
  std::vector<char> stack = std::vector<char>(size_t{8} << 20);
  ucontext_t context{};
  double seconds = 0;
  bool is_done = false;
};

ucontext_t scheduler;
Reader* current = nullptr;

void ReadInTurns() {
  Reader& reader = *current;
  const auto yield = [&](size_t /*done*/, size_t /*total*/) { swapcontext(&reader.context, &scheduler); };
  reader.session.ReadWithQuestion(reader.tokens.first(kTokens - kQuestionTokens), reader.tokens.last(kQuestionTokens),
                                  0, {.on_progress = yield});
  reader.is_done = true;
}

void Run(std::vector<std::string> arguments) {
  const Model model(arguments.at(0));
  std::vector<Token> tokens = model.Tokenize(ReadTextFile(arguments.at(1)));
  for (size_t i = 0; tokens.size() < kTokens; ++i) tokens.push_back(tokens.at(i));
  arguments[1] = "none";

  std::deque<Reader> readers;
  for (const std::string& method : std::span(arguments).subspan(1)) {
    Reader& reader = readers.emplace_back(
        Reader{Session(model, {.method = method, .ratio = 0.75}), std::span(tokens).first(kTokens)});
    getcontext(&reader.context);
    reader.context.uc_stack.ss_sp = reader.stack.data();
    reader.context.uc_stack.ss_size = reader.stack.size();
    reader.context.uc_link = &scheduler;
    makecontext(&reader.context, ReadInTurns, 0);
  }
  while (!std::ranges::all_of(readers, &Reader::is_done)) {
    for (Reader& reader : readers) {
      if (reader.is_done) continue;
      current = &reader;
      const auto start = std::chrono::steady_clock::now();
      swapcontext(&scheduler, &reader.context);
      reader.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }
  for (const Reader& reader : readers) {
    const CacheStats stats = reader.session.stats();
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

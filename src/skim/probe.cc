#include "skim/probe.h"

#include <numeric>

#include "base/strings.h"
#include "session/batcher.h"
#include "session/citing/glances.h"

namespace kvsift {
namespace {

/// In pages of every head: more than a question's entries and its recorded queries take.
constexpr size_t kPagesOfFork = 32;

Passes ProbeOne(Sequence fork, const Window& window, std::span<const Token> question,
                std::span<const RetrievalHead> heads, Matrix& attention) {
  const Engine& engine = fork.plan->engine();
  // The line ends before a question ask nothing.
  const auto is_blank = [&](Token token) { return Trim(engine.vocabulary().Piece(token)).empty(); };
  const size_t blanks = std::ranges::find_if_not(question, is_blank) - question.begin();
  attention = Matrix(heads.size(), window.passages.size());
  const auto tally = [&](size_t count) {
    count = std::min(count, SaturatingSub(fork.cache.tokens_seen(), window.tokens.size() + blanks));
    fork.plan->engine().Parallel()(count > 0 ? heads.size() : 0, [&](size_t index) {
      const std::vector<float> weights =
          AttentionOf(fork.cache, fork.cache.shape().ids[heads[index].kv_head], heads[index].member, count);
      for (size_t passage = 0; passage < window.passages.size(); ++passage) {
        const auto own = std::span(weights).subspan(window.passages[passage].begin, window.passages[passage].size());
        attention[index][passage] +=
            std::accumulate(own.begin(), own.end(), 0.0F) / static_cast<float>(question.size() - blanks);
      }
    });
  };
  co_yield RunRecorded(fork, question, tally);
}

}  // namespace

Window::Window(const Engine& engine) : tokens(engine.vocabulary().Plain("Text:\n\n")) {
  engine.vocabulary().AddStart(tokens);
}

void Window::Add(std::span<const Token> passage) {
  passages.push_back({tokens.size(), tokens.size() + passage.size()});
  tokens.insert(tokens.end(), passage.begin(), passage.end());
}

std::vector<Token> ProbeOf(const Engine& engine, std::string_view question) {
  std::vector<Token> tokens = engine.vocabulary().Plain(Cat("\n\n", Trim(question)));
  const size_t most = std::min(kLongestProbe, engine.info().context / 4);
  tokens.erase(tokens.begin(), tokens.end() - static_cast<ptrdiff_t>(std::min(tokens.size(), most)));
  return tokens;
}

Passes Probe(const Sequence& read, const Window& window, std::span<const std::vector<Token>> questions,
             std::span<const RetrievalHead> heads, std::vector<Matrix>& attention) {
  const size_t room = std::min(read.cache.ledger()->reclaimable_room(), read.allowance);
  const size_t at_once = std::clamp<size_t>(
      room / (kPagesOfFork * read.plan->shape.page_row_bytes() + read.cache.own_bytes()), 1, kMaxPassSequences);
  attention.resize(questions.size());
  for (size_t first = 0; first < questions.size(); first += at_once) {
    std::vector<Passes> forks;
    for (size_t index = first; index < std::min(first + at_once, questions.size()); ++index)
      forks.push_back(ProbeOne(read, window, questions[index], heads, attention[index]));
    co_yield Together(std::move(forks));
  }
}

}  // namespace kvsift

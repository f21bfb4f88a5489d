#include "kvsift/bench.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "eval/random_tokens.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

/// Prefills repeat until they add up to this many tokens, or to the repetitions asked for.
constexpr size_t kPrefillSample = 2048;

struct Prefill {
  double seconds;
  size_t cache_bytes;
};

/// One way to run the model. Each call starts from the same state as the last.
struct Contender {
  BenchRow row;
  std::function<Prefill(const Observer&)> prefill;
  std::function<void()> decode;
  std::vector<double> prefill_seconds;
  std::vector<double> decode_seconds;
};

struct Workload {
  size_t filled;  // Entries made up before the prompt.
  std::vector<Token> prompt;
  std::vector<Token> steps;

  size_t depth() const { return filled + prompt.size(); }
};

Contender Stock(const Model& model, const Workload& work, bool flash) {
  const auto session = std::make_shared<StockSession>(model, work.depth() + work.steps.size(), flash, StockCache::kF16);
  session->Fill(work.filled);
  const auto prefill = [&, session](const Observer& observer) {
    session->Rewind(work.filled);
    const Stopwatch watch;
    for (size_t done = 0; done < work.prompt.size();) {
      if (observer.stop.stop_requested()) throw Cancelled();
      const size_t count = std::min(model.engine().micro_batch(), work.prompt.size() - done);
      session->Feed(std::span(work.prompt).subspan(done, count));
      observer.on_progress(done += count, work.prompt.size());
    }
    return Prefill{watch.seconds(), CacheShape{model.engine().facts().layers}.FullBytes(work.depth())};
  };
  const auto decode = [&, session] {
    session->Rewind(work.depth());
    for (const Token& token : work.steps) session->Feed({&token, 1});
  };
  return {{flash ? "llama.cpp, flash attention on" : "llama.cpp, flash attention off", true}, prefill, decode};
}

Contender Sifted(const Model& model, const Workload& work, const Compression& compression) {
  const Policy policy = ResolvePolicy(compression, model.engine().facts());
  const auto session = std::make_shared<Session>(model);
  const auto prefill = [&, session, policy](const Observer& observer) {
    auto sequence = std::make_unique<Sequence>(model, policy);
    sequence->Fill(work.filled);
    *session = Session(std::move(sequence));
    session->Read(work.prompt, 0, observer);
    return Prefill{session->timings().prompt.seconds, session->stats().bytes};
  };
  // Under a budget the cache keeps its size anyway, and a fork that evicts would double it.
  const auto decode = [&, session, bounded = policy.budget.has_value()] {
    bounded ? session->Force(work.steps) : session->Fork().Force(work.steps);
  };
  return {{Cat("kvsift, ", policy.name)}, prefill, decode};
}

double PerSecond(size_t tokens, std::vector<double> seconds) {
  std::ranges::sort(seconds);
  return 2 * static_cast<double>(tokens) / (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]);
}

}  // namespace

void BenchOptions::Validate(const Model& model) const {
  const size_t context = model.info().context;
  if (depth == 0 || steps == 0 || repetitions == 0) {
    throw InputError("the depth, the decode steps and the repetitions must each be at least 1.");
  }
  if (depth > context || steps > (context - depth) / repetitions) {
    throw InputError(Cat("a depth of ", depth, " and ", repetitions, " times ", steps,
                         " decode steps do not fit the context of ", context, ". Lower them, or raise -c."));
  }
}

std::vector<BenchRow> BenchAgainstStock(const Model& model, const BenchOptions& options, const Observer& observer) {
  options.Validate(model);
  const size_t filled = options.fill ? Excess(options.depth, model.engine().micro_batch()) : 0;
  const Workload work{filled, RandomTokens(model, options.depth - filled), RandomTokens(model, options.steps, 2)};
  const Compression& asked = options.compression;
  std::vector<Contender> contenders = {
      Stock(model, work, false), Stock(model, work, true),
      Sifted(model, work, {.key_type = asked.key_type, .value_type = asked.value_type})};
  if (Contender sifted = Sifted(model, work, asked); sifted.row.name != contenders.back().row.name) {
    contenders.push_back(std::move(sifted));
  }

  const size_t prefills = std::min(options.repetitions, DivideUp(kPrefillSample, options.depth));
  size_t finished = 0;
  const auto report = [&](size_t done, size_t /*total*/) {
    if (observer.on_progress) observer.on_progress(finished + done, prefills * contenders.size() * work.prompt.size());
  };
  for (size_t round = 0; round < prefills; ++round) {
    for (Contender& contender : contenders) {
      const Prefill prefill = contender.prefill({.on_progress = report, .stop = observer.stop});
      contender.row.cache_bytes = prefill.cache_bytes;
      contender.prefill_seconds.push_back(prefill.seconds);
      finished += work.prompt.size();
    }
  }
  for (size_t round = 0; round < options.repetitions; ++round) {
    for (Contender& contender : contenders) {
      if (observer.stop.stop_requested()) throw Cancelled();
      const Stopwatch watch;
      contender.decode();
      contender.decode_seconds.push_back(watch.seconds());
    }
  }

  std::vector<BenchRow> rows;
  for (const Contender& contender : contenders) {
    BenchRow& row = rows.emplace_back(contender.row);
    row.prefill_per_second = PerSecond(work.prompt.size(), contender.prefill_seconds);
    row.decode_per_second = PerSecond(options.steps, contender.decode_seconds);
  }
  for (BenchRow& row : rows) {
    row.prefill_speedup = row.prefill_per_second / std::max(rows[0].prefill_per_second, rows[1].prefill_per_second);
    row.decode_speedup = row.decode_per_second / std::max(rows[0].decode_per_second, rows[1].decode_per_second);
  }
  return rows;
}

}  // namespace kvsift

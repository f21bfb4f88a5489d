#include "eval/speed/kernel_speed.h"

#include <atomic>
#include <deque>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "eval/speed/attention_rig.h"
#include "eval/speed/quantile.h"
#include "kernels/limits.h"
#include "kvsift/error.h"
#include "runtime/engine.h"

namespace kvsift {
namespace {

constexpr size_t kDecodeRounds = 25;
constexpr size_t kPrefillRounds = 5;
constexpr size_t kPrefillTokens = 96;
constexpr size_t kMemoryPieces = 64;
constexpr size_t kPieceFloats = size_t{1} << 20;
constexpr size_t kSpinRounds = size_t{1} << 21;

using Job = std::function<void()>;

/// Each job's median time, when they take turns.
std::vector<double> TimeInTurn(const std::vector<Job>& jobs, size_t rounds, const std::stop_token& stop) {
  std::vector<std::vector<double>> seconds(jobs.size());
  for (size_t turn = 0; turn < rounds * jobs.size(); ++turn) {
    if (stop.stop_requested()) throw Cancelled();
    const Stopwatch watch;
    jobs[turn % jobs.size()]();
    seconds[turn % jobs.size()].push_back(watch.seconds());
  }
  std::vector<double> medians(jobs.size());
  std::ranges::transform(seconds, medians.begin(), Median);
  return medians;
}

/// Adds a row for each kind of page, and returns the time of `yardstick`, which takes turns with them.
double AddRows(Engine& engine, size_t tokens, const Job& yardstick, const std::stop_token& stop, BenchReport& report) {
  const LayerShape& layer = engine.facts().layers.front();
  std::vector<RigOptions> kinds = {
      {layer, CacheType::kF16, tokens}, {layer, CacheType::kQ8, tokens}, {layer, CacheType::kQ4, tokens}};
  if (layer.kv_heads > 1) kinds.push_back({layer, CacheType::kF16, tokens, true});
  std::deque<AttentionRig> rigs;
  std::vector<Job> jobs;
  jobs.reserve(kinds.size() + 1);
  for (const RigOptions& kind : kinds) {
    jobs.emplace_back([&rig = rigs.emplace_back(kind, engine.info().threads, engine.Parallel())] { rig.Run(); });
  }
  jobs.push_back(yardstick);
  const std::vector<double> seconds = TimeInTurn(jobs, tokens == 1 ? kDecodeRounds : kPrefillRounds, stop);
  const auto rate = [&](size_t i) { return static_cast<double>(rigs[i].operations()) / seconds[i]; };
  for (size_t i = 0; i < rigs.size(); ++i) {
    report.kernels.push_back({Cat(tokens == 1 ? "decode, " : "prefill, ", CacheTypeName(kinds[i].type),
                                  kinds[i].is_ragged ? ", ragged" : ""),
                              static_cast<double>(rigs[i].bytes()) / seconds[i], rate(i), rate(i) / rate(0)});
  }
  return seconds.back();
}

}  // namespace

void TimeKernels(const Model& model, const std::stop_token& stop, BenchReport& report) {
  Engine& engine = model.engine();
  const ParallelFor parallel = engine.Parallel();
  const hwy::AlignedVector<float> memory(kMemoryPieces * kPieceFloats, 1);
  const auto read = [&] {
    parallel(kMemoryPieces, [&](size_t i) { ReadMemory(std::span(memory).subspan(i * kPieceFloats, kPieceFloats)); });
  };
  report.memory_bytes_per_second =
      static_cast<double>(std::span(memory).size_bytes()) / AddRows(engine, 1, read, stop, report);

  std::atomic<size_t> operations;
  const auto spin = [&] {
    operations = 0;
    parallel(engine.info().threads, [&](size_t /*thread*/) { operations += SpinArithmetic(kSpinRounds); });
  };
  const double seconds = AddRows(engine, kPrefillTokens, spin, stop, report);
  report.peak_operations_per_second = static_cast<double>(operations) / seconds;
}

}  // namespace kvsift

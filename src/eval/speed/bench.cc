#include "kvsift/bench.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "eval/random_tokens.h"
#include "eval/speed/kernel_speed.h"
#include "eval/speed/quantile.h"
#include "eval/speed/runners.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "platform/atomic_file.h"
#include "platform/machine.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"

namespace kvsift {
namespace {

/// Prefills repeat until they add up to this many tokens, or to the repetitions asked for.
constexpr size_t kPrefillSample = 2048;

struct StockSetting {
  std::string_view name;
  bool flash_attention;
  CacheType type;
  bool is_offloaded = true;
};

constexpr std::array<StockSetting, 5> kStockSettings = {{{"f16-noflash", false, CacheType::kF16},
                                                         {"f16", true, CacheType::kF16},
                                                         {"q8_0", true, CacheType::kQ8},
                                                         {"q4_0", true, CacheType::kQ4},
                                                         {"f16-nkvo", true, CacheType::kF16, false}}};

struct Contender {
  std::unique_ptr<Runner> runner;
  BenchRow row;
  double held_bytes = 0;
  double peak_bytes = 0;
  std::vector<double> prefill_seconds = {};
  std::vector<double> decode_seconds = {};
  std::vector<double> together_seconds = {};
  std::vector<double> step_seconds = {};
};

/// Charges a contender with the time and the resident memory of what happens from Start to Stop.
class Meter {
 public:
  explicit Meter(Contender& contender) : contender_(contender) { Start(); }

  void Start() {
    others_ = InUse() - contender_.held_bytes;
    ResetPeakResidentBytes();
    watch_ = Stopwatch();
  }

  double Stop(bool counts_peak = true) {
    const double seconds = watch_.seconds();
    contender_.held_bytes = InUse() - others_;
    const size_t freed = counts_peak ? SaturatingSub(PeakResidentBytes(), ResidentBytes()) : 0;
    contender_.peak_bytes = std::max(contender_.peak_bytes, contender_.held_bytes + static_cast<double>(freed));
    return seconds;
  }

 private:
  /// Without the trim, one contender would reuse for nothing what another has freed. The pages of files come and go as
  /// the system likes.
  static double InUse() {
    TrimHeap();
    return static_cast<double>(AnonymousBytes());
  }

  Contender& contender_;
  double others_ = 0;
  Stopwatch watch_;
};

bool IsAsked(const BenchOptions& options, std::string_view name) {
  return options.against ? std::ranges::count(*options.against, name) > 0 : name != "f16-nkvo";
}

size_t PromptLength(const Model& model, const BenchOptions& options, size_t depth) {
  return options.fill ? std::min(depth, options.prompt.value_or(model.engine().micro_batch())) : depth;
}

size_t Prefills(const BenchOptions& options, size_t depth) {
  return std::min(options.repetitions, DivideUp(kPrefillSample, depth));
}

void Validate(const Model& model, const BenchOptions& options) {
  if (options.depths.empty() || std::ranges::min(options.depths) == 0 || options.steps == 0 ||
      options.repetitions == 0 || options.prompt == 0) {
    throw InputError("the depth, the prompt, the decode steps and the repetitions must each be at least 1.");
  }
  if (options.prompt && !options.fill) throw InputError("-p needs --fill: without it, the whole depth is read.");
  const size_t context = model.info().context;
  const size_t depth = std::ranges::max(options.depths);
  if (depth > context || options.steps > (context - depth) / (options.repetitions + (options.sequences > 1 ? 1 : 0))) {
    throw InputError(Cat("a depth of ", depth, " and ", options.repetitions, " times ", options.steps,
                         " decode steps do not fit the context of ", context, ". Lower them, or raise -c."));
  }
  if (options.sequences == 0 || options.sequences > model.engine().pass_sequences())
    throw InputError(Cat("--parallel must be from 1 to ", model.engine().pass_sequences(), "."));
  if (options.acceptance && options.sequences > 1) throw InputError("--accept cannot go with --parallel.");
  for (const std::string& name : options.against.value_or(std::vector<std::string>())) {
    const auto* setting = std::ranges::find(kStockSettings, name, &StockSetting::name);
    if (setting == kStockSettings.end() && name != "none")
      throw InputError(Cat("--against takes f16-noflash, f16, q8_0, q4_0, f16-nkvo and none, got ", Quote(name), "."));
    if (setting != kStockSettings.end() && IsQuantized(setting->type) && !StockSession::CanQuantize(model))
      throw InputError(Cat("llama.cpp cannot hold this model's cache in ", name, "."));
  }
}

/// The compression that was asked for comes last.
std::vector<Contender> Contenders(const Model& model, const BenchOptions& options, size_t depth) {
  std::vector<Contender> contenders;
  const auto add = [&](std::unique_ptr<Runner> runner, bool is_stock) {
    const BenchRow row{.depth = depth, .name = runner->name(), .is_stock = is_stock};
    if (contenders.empty() || contenders.back().row.name != row.name) contenders.push_back({std::move(runner), row});
  };
  for (const StockSetting& setting : kStockSettings) {
    if (IsAsked(options, setting.name) && (!IsQuantized(setting.type) || StockSession::CanQuantize(model)))
      add(StockRunner(model, depth + options.steps, setting.flash_attention, setting.type, setting.is_offloaded), true);
  }
  if (IsAsked(options, "none")) add(SiftedRunner(model, {}), false);
  add(SiftedRunner(model, options.compression, options.acceptance), false);
  return contenders;
}

/// Only the last contender must read its prompt in one call, so the others catch up whenever it reports progress.
void Prefill(std::span<Contender> contenders, size_t filled, std::span<const Token> prompt, size_t batch,
             const Observer& observer) {
  for (Contender& contender : contenders) {
    Meter meter(contender);
    contender.runner->Reset(filled);
    // Filling a stock cache takes copies of it that reading would not.
    meter.Stop(!contender.row.is_stock);
    contender.prefill_seconds.push_back(0);
  }
  size_t caught_up = 0;
  const auto catch_up = [&](size_t done) {
    for (size_t count = 0; caught_up < done; caught_up += count) {
      count = std::min(batch, prompt.size() - caught_up);
      for (Contender& contender : contenders.first(contenders.size() - 1)) {
        Meter meter(contender);
        contender.runner->Read(prompt.subspan(caught_up, count), {.stop = observer.stop});
        contender.prefill_seconds.back() += meter.Stop();
      }
      observer.on_progress(caught_up + count, prompt.size());
    }
  };
  Contender& leader = contenders.back();
  Meter meter(leader);
  const auto pause = [&](size_t done, size_t /*total*/) {
    leader.prefill_seconds.back() += meter.Stop();
    catch_up(done);
    meter.Start();
  };
  leader.runner->Read(prompt, {.on_progress = pause, .stop = observer.stop});
  pause(prompt.size(), prompt.size());
}

void Decode(Contender& contender, std::span<const Token> steps, size_t sequences) {
  Meter memory(contender);
  contender.runner->PrepareDecode(sequences);
  const Stopwatch watch;
  double before = 0;
  contender.runner->Decode(steps, [&] {
    const double now = watch.seconds();
    if (sequences == 1) contender.step_seconds.push_back(now - before);
    before = now;
  });
  (sequences == 1 ? contender.decode_seconds : contender.together_seconds).push_back(watch.seconds());
  contender.runner->PrepareDecode(1);
  memory.Stop(sequences == 1);
}

void AddSpeedups(std::span<BenchRow> rows) {
  double prefill = 0;
  double decode = 0;
  for (const BenchRow& row : rows) {
    if (row.is_stock) {
      prefill = std::max(prefill, row.prefill_per_second);
      decode = std::max(decode, row.decode_per_second);
    }
  }
  if (decode == 0) return;
  for (BenchRow& row : rows) {
    row.prefill_speedup = row.prefill_per_second / prefill;
    row.decode_speedup = row.decode_per_second / decode;
  }
}

/// What the process holds apart from any contender.
struct Bases {
  size_t stock;
  size_t sifted;

  size_t With(const Contender& contender, double bytes) const {
    return (contender.row.is_stock ? stock : sifted) + static_cast<size_t>(std::max(bytes, 0.0));
  }
};

/// kvsift's rows share the model's buffers, which its first pass makes resident.
Bases WarmUp(const Model& model, size_t tokens, const std::stop_token& stop) {
  const size_t micro_batch = model.engine().micro_batch();
  TrimHeap();
  const size_t loaded = ResidentBytes();
  Session(model).Read(RandomTokens(model, std::min(tokens, micro_batch)), 0, {.stop = stop});
  TrimHeap();
  return {SaturatingSub(loaded, model.info().gpu_layers > 0 ? 0 : model.engine().facts().FullBytes(micro_batch)),
          ResidentBytes()};
}

std::vector<BenchRow> BenchDepth(const Model& model, const BenchOptions& options, size_t depth, const Bases& bases,
                                 const Observer& observer) {
  const std::vector<Token> prompt = RandomTokens(model, PromptLength(model, options, depth));
  const std::vector<Token> steps = RandomTokens(model, options.steps, 2);
  std::vector<Contender> contenders = Contenders(model, options, depth);
  const size_t prefills = Prefills(options, depth);
  for (size_t round = 0; round < prefills; ++round) {
    const auto report = [&](size_t done, size_t total) {
      if (observer.on_progress) observer.on_progress(round * total + done, prefills * total);
    };
    Prefill(contenders, depth - prompt.size(), prompt, model.engine().micro_batch(),
            {.on_progress = report, .stop = observer.stop});
  }
  for (Contender& contender : contenders) {
    contender.row.cache_bytes = contender.runner->cache_bytes();
    contender.row.resident_bytes = bases.With(contender, contender.held_bytes);
  }
  for (size_t turn = 0; turn < options.repetitions * contenders.size(); ++turn) {
    if (observer.stop.stop_requested()) throw Cancelled();
    Contender& contender = contenders[turn % contenders.size()];
    Decode(contender, steps, 1);
    if (options.sequences > 1 && !contender.row.is_stock) Decode(contender, steps, options.sequences);
  }

  std::vector<BenchRow> rows;
  for (const Contender& contender : contenders) {
    BenchRow& row = rows.emplace_back(contender.row);
    row.prefill_per_second = static_cast<double>(prompt.size()) / Median(contender.prefill_seconds);
    row.decode_per_second = static_cast<double>(steps.size()) / Median(contender.decode_seconds);
    if (!contender.together_seconds.empty())
      row.together_per_second =
          static_cast<double>(options.sequences * steps.size()) / Median(contender.together_seconds);
    row.median_step_seconds = Median(contender.step_seconds);
    row.slow_step_seconds = Quantile(contender.step_seconds, 0.99);
    row.slowest_step_seconds = std::ranges::max(contender.step_seconds);
    row.peak_resident_bytes = bases.With(contender, contender.peak_bytes);
  }
  AddSpeedups(rows);
  return rows;
}

}  // namespace

BenchReport BenchAgainstStock(const Model& model, const BenchOptions& options, const Observer& observer) {
  Validate(model, options);
  const auto chart = options.chart.empty() ? std::nullopt : std::optional(AtomicFile(options.chart));
  const size_t longest_prompt = PromptLength(model, options, std::ranges::max(options.depths));
  const Bases bases = WarmUp(model, longest_prompt, observer.stop);
  BenchReport report{.base_resident_bytes = bases.sifted, .sequences = options.sequences};
  if (options.fill) report.filled_but = longest_prompt;
  for (const size_t depth : options.depths) {
    std::ranges::move(BenchDepth(model, options, depth, bases, observer), std::back_inserter(report.rows));
  }
  report.gpu_peak_bytes = model.engine().GpuPeakBytes();
  // They are the CPU's.
  if (options.times_kernels && model.info().gpu_layers == 0) TimeKernels(model, observer.stop, report);
  if (chart) chart->Commit(report.Chart());
  return report;
}

}  // namespace kvsift

#include "kvsift/system.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

Json RowsOf(const BenchReport& report) {
  Json rows = Json::array();
  for (const BenchRow& row : report.rows) {
    rows.push_back(
        {{"depth", row.depth},
         {"name", row.name},
         {"stock", row.is_stock},
         {"prompt_per_second", row.prefill_per_second},
         {"prompt_speedup", OrNull(row.prefill_speedup)},
         {"predicted_per_second", row.decode_per_second},
         {"predicted_speedup", OrNull(row.decode_speedup)},
         {"parallel_per_second", OrNull(row.together_per_second)},
         {"step_seconds",
          {{"median", row.median_step_seconds}, {"p99", row.slow_step_seconds}, {"max", row.slowest_step_seconds}}},
         {"cache_bytes", row.cache_bytes},
         {"resident_bytes", row.resident_bytes},
         {"peak_resident_bytes", row.peak_resident_bytes}});
  }
  return rows;
}

Json AttentionOf(const BenchReport& report) {
  if (report.kernels.empty()) return {};
  Json rows = Json::array();
  for (const KernelRow& row : report.kernels) {
    rows.push_back({{"name", row.name},
                    {"speedup", row.speedup},
                    {"bytes_per_second", row.bytes_per_second},
                    {"bandwidth_share", row.bytes_per_second / report.memory_bytes_per_second},
                    {"flops", row.operations_per_second},
                    {"arithmetic_share", row.operations_per_second / report.peak_operations_per_second}});
  }
  return {{"memory_bytes_per_second", report.memory_bytes_per_second},
          {"peak_flops", report.peak_operations_per_second},
          {"results", rows}};
}

}  // namespace

int Bench(const Flags& flags) {
  const Model model = LoadModel(flags);
  BenchOptions options = flags.bench;
  options.compression = flags.compression;
  const BenchReport report = BenchAgainstStock(model, options, TerminalObserver("timing", false));
  const SystemInfo system = DescribeSystem();
  if (flags.json) {
    PrintJson({{"results", RowsOf(report)},
               {"attention", AttentionOf(report)},
               {"filled", options.fill},
               {"parallel", report.sequences},
               {"base_resident_bytes", report.base_resident_bytes},
               {"gpu_layers", model.info().gpu_layers},
               {"gpu_peak_bytes", report.gpu_peak_bytes},
               {"kv_gpu_memory", model.info().kv_gpu_memory},
               {"threads", model.info().threads},
               {"kernels", system.kernels},
               {"ggml_features", system.ggml_features},
               {"ggml_is_vectorized", system.ggml_is_vectorized}});
  } else {
    Print(report.Table());
  }
  NoteCaveats(model, flags, {});
  Note("Ratios are to the fastest llama.cpp row. " + std::to_string(model.info().threads) +
       " threads; kernels: " + system.kernels + "; ggml: " + system.ggml_features);
  return 0;
}

}  // namespace kvsift::cli

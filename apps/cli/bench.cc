#include "kvsift/bytes.h"
#include "kvsift/system.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

std::string Cell(const std::string& text, size_t width) {
  return " " + std::string(width - std::min(width, text.size()), ' ') + text + " |";
}

std::string TableRow(size_t depth, const BenchRow& row) {
  const auto speed = [](double per_second, double speedup) {
    return Cell(Fixed(per_second, 1) + " (" + Fixed(speedup, 2) + "x)", 16);
  };
  return "|" + Cell(std::to_string(depth), 6) + Cell(row.name, 30) +
         speed(row.prefill_per_second, row.prefill_speedup) + speed(row.decode_per_second, row.decode_speedup) +
         Cell(FormatBytes(row.cache_bytes), 10) + "\n";
}

constexpr std::string_view kHeader =
    "|  depth |                         engine | prefill tokens/s |  decode tokens/s |      cache |\n"
    "|-------:|-------------------------------:|-----------------:|-----------------:|-----------:|\n";

}  // namespace

int Bench(const Flags& flags) {
  const Model model(flags.model_path, flags.model);
  BenchOptions options = flags.bench;
  options.compression = flags.compression;
  for (const size_t depth : flags.depths) {
    options.depth = depth;
    options.Validate(model);
  }
  Json results = Json::array();
  for (const size_t depth : flags.depths) {
    options.depth = depth;
    for (const BenchRow& row : BenchAgainstStock(model, options, TerminalObserver("timing", false))) {
      if (!flags.json) Print(std::string(results.empty() ? kHeader : "") + TableRow(depth, row));
      results.push_back({{"depth", depth},
                         {"name", row.name},
                         {"stock", row.is_stock},
                         {"prompt_per_second", row.prefill_per_second},
                         {"prompt_speedup", row.prefill_speedup},
                         {"predicted_per_second", row.decode_per_second},
                         {"predicted_speedup", row.decode_speedup},
                         {"cache_bytes", row.cache_bytes}});
    }
  }
  const SystemInfo system = DescribeSystem();
  if (flags.json) {
    PrintJson({{"results", results},
               {"filled", options.fill},
               {"threads", model.info().threads},
               {"kernels", system.kernels},
               {"ggml_features", system.ggml_features},
               {"ggml_is_vectorized", system.ggml_is_vectorized}});
  }
  NoteCaveats(model, flags, {});
  if (options.fill) Note("note: the caches were filled with made-up entries; prefill is the last micro-batch alone.");
  Note("Ratios are to the faster llama.cpp row. " + std::to_string(model.info().threads) +
       " threads; kernels: " + system.kernels + "; ggml: " + system.ggml_features);
  return 0;
}

}  // namespace kvsift::cli

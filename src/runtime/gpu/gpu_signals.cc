// What scorers learn of a GpuLayer without its keys and values leaving the device.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/gpu/gpu_layer.h"
#include "runtime/gpu/gpu_weights.h"

namespace kvsift {
namespace {

constexpr size_t kSignalTensors = 64;

}  // namespace

ggml_tensor* GpuLayer::Gather(GpuGraph& graph, EntryPart part, size_t head, std::span<const uint32_t> slots) const {
  const PageLayout& layout = block_->layout;
  ggml_tensor* stored = block_->store.tensor(layout.is_latent ? EntryPart::kKey : part);
  ggml_tensor* rows = ggml_get_rows(graph, stored, graph.Indices(RowsOf(head, slots)));
  if (!layout.is_latent || part == EntryPart::kKey) return rows;
  return ggml_cont(
      graph, graph.View(rows, {layout.value_size, slots.size(), 1, 1}, {rows->nb[1], rows->nb[2], rows->nb[3]}, 0));
}

std::vector<float> GpuLayer::RowSums(EntryPart part, size_t head, std::span<const uint32_t> slots,
                                     std::span<const float> factors) const {
  if (slots.empty()) return {};
  const std::scoped_lock lock(block_->gpu->mutex());
  GpuGraph graph(*block_->gpu, kSignalTensors);
  ggml_tensor* rows = Gather(graph, part, head, slots);
  // The spreading is a rotation, so it keeps lengths and products.
  ggml_tensor* other = factors.empty() ? rows : graph.Floats({factors.size(), 1, 1, 1}, factors);
  if (other != rows && IsSpread(part)) other = graph.Spread(other);
  const ggml_tensor* sums = graph.Output(ggml_sum_rows(graph, ggml_mul(graph, rows, other)));
  graph.Run();
  return Fetch(*sums);
}

std::vector<float> GpuLayer::Norms(EntryPart part, size_t head, std::span<const uint32_t> slots) const {
  std::vector<float> norms = RowSums(part, head, slots, {});
  for (float& norm : norms) norm = std::sqrt(norm);
  return norms;
}

std::vector<float> GpuLayer::ProjectKeys(size_t head, std::span<const uint32_t> slots,
                                         std::span<const float> direction) const {
  return RowSums(EntryPart::kKey, head, slots, direction);
}

void GpuLayer::Weigh(size_t head, std::span<const uint32_t> slots, const AttendJob& job, std::span<const float> factors,
                     Tally tally, std::span<float> mass) const {
  const size_t channels = block_->layout.key_size;
  std::vector<float> places(slots.size());
  std::iota(places.begin(), places.end(), 0.0F);
  std::vector<float> positions(slots.size());
  for (size_t slot = 0; slot < slots.size(); ++slot)
    positions[slot] = static_cast<float>(job.head.tag(slot).position - job.head.tag(slots.size() - 1).position);
  const size_t step = std::max<size_t>(kMostWeights / (slots.size() * job.group), 1);
  for (size_t first = 0; first < factors.size(); first += step) {
    const size_t tokens = std::min(step, factors.size() - first);
    const size_t own = job.own_slot(first * job.group);
    std::vector<float> given(channels * tokens * job.group);
    for (size_t row = 0; row < tokens * job.group; ++row)
      std::copy_n(job.queries.at(first + row % tokens, row / tokens), channels, &given[row * channels]);

    const std::scoped_lock lock(block_->gpu->mutex());
    GpuGraph graph(*block_->gpu, kSignalTensors);
    ggml_tensor* queries = graph.Floats({channels, tokens, job.group, 1}, given);
    if (IsSpread(EntryPart::kKey)) queries = graph.Spread(queries);
    ggml_tensor* mask = CausalMask(graph, slots.size(), places, std::span(places).subspan(own, tokens), {}, 0);
    if (job.rules.slopes != nullptr)
      mask =
          WithBiases(graph, mask, positions, std::span(positions).subspan(own, tokens), {job.rules.slopes, job.group});
    ggml_tensor* weights =
        Weights(graph, Gather(graph, EntryPart::kKey, head, slots), queries, mask, job.scale, job.rules);
    weights = ggml_mul(graph, weights, graph.Floats({1, tokens, 1, 1}, factors.subspan(first, tokens)));
    const ggml_tensor* tallied = graph.Output(Tallied(graph, weights, tally));
    graph.Run();
    std::ranges::transform(Fetch(*tallied), mass, mass.begin(), [&](float more, float before) {
      return tally == Tally::kSum ? before + more : std::max(before, more);
    });
  }
}

}  // namespace kvsift

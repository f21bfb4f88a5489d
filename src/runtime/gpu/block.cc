#include "runtime/gpu/block.h"

#include <algorithm>
#include <numeric>

#include "runtime/cache_types.h"
#include "runtime/gpu/buffers.h"

namespace kvsift {
namespace {

// With this, a plan stays within DeviceLayer::RowsAtMost.
constexpr size_t kPaddingShare = 8;

}  // namespace

RowPlan::RowPlan(std::vector<size_t> stems, size_t columns, bool is_whole) : stems_(std::move(stems)) {
  const size_t mean = std::reduce(stems_.begin(), stems_.end()) / stems_.size() + columns;
  granule_ = Device::Granule(mean, is_whole);
  columns_ = RoundUp(columns + Device::SpareRows(mean), granule_);
  for (size_t first = 0, end = 0; first < stems_.size(); first = end) {
    size_t shortest = stems_[first];
    size_t longest = shortest;
    for (end = first + 1; end < stems_.size(); ++end) {
      const size_t least = std::min(shortest, stems_[end]);
      const size_t most = std::max(longest, stems_[end]);
      if (most - least > (least + columns) / kPaddingShare) break;
      shortest = least;
      longest = most;
    }
    const Band& band = bands_.emplace_back(Band{first, end - first, RoundUp(longest, granule_), rows_});
    for (size_t head = first; head < end; ++head, rows_ += band.stem + columns_)
      column_rows_.push_back(rows_ + band.stem);
  }
}

RowStore::RowStore(Gpu& gpu, const PageLayout& layout, RowPlan plan, const std::shared_ptr<PagePool>& pool)
    : plan_(std::move(plan)) {
  if (plan_.rows() == 0) return;
  context_.reset(ggml_init({tensors_.size() * ggml_tensor_overhead(), nullptr, true}));
  const auto make = [&](CacheType type, size_t channels) {
    return ggml_new_tensor_2d(context_.get(), TypeOf(type), static_cast<int64_t>(channels),
                              static_cast<int64_t>(plan_.rows()));
  };
  tensors_ = {make(layout.key_type, layout.key_size),
              layout.is_latent ? nullptr : make(layout.value_type, layout.value_size)};
  bytes_ = ggml_backend_alloc_ctx_tensors_from_buft_size(context_.get(), gpu.memory());
  lease_ = gpu.Charge(bytes_, pool);
  const std::scoped_lock lock(gpu.mutex());
  buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(context_.get(), gpu.memory()));
  if (!buffer_) gpu.FailForMemory();
  ggml_backend_buffer_clear(buffer_.get(), 0);
}

void CopyToLarger(Gpu& gpu, const RowStore& from, const RowStore& to) {
  if (from.plan().rows() == 0) return;
  GpuGraph graph(gpu);
  graph.Then([&] {
    for (size_t head = 0; head < from.plan().stems().size(); ++head) {
      const size_t rows = from.plan().stems()[head] + from.plan().columns();
      for (size_t part = 0; part < from.tensors().size(); ++part) {
        const auto bytes_of = [&](const RowStore& store) {
          const ggml_tensor& all = *store.tensors()[part];
          return BytesIn(all, store.plan().StemRow(head, 0) * all.nb[1], rows * all.nb[1]);
        };
        const ggml_tensor source = bytes_of(from);
        ggml_tensor target = bytes_of(to);
        ggml_backend_tensor_copy_async(graph.backend(), graph.backend(), &source, &target);
      }
    }
  });
  graph.Run();
}

void Transfer(Gpu& gpu, const RowStore& from, std::span<const int32_t> from_rows, const RowStore& to,
              std::span<const int32_t> to_rows) {
  if (from_rows.empty()) return;
  GpuGraph graph(gpu);
  for (size_t first = 0; first < from_rows.size(); first += kTransferRows) {
    const size_t count = std::min(kTransferRows, from_rows.size() - first);
    ggml_tensor* sources = graph.Indices(from_rows.subspan(first, count));
    ggml_tensor* targets = graph.Indices(to_rows.subspan(first, count));
    for (size_t part = 0; part < from.tensors().size(); ++part)
      graph.Add(ggml_set_rows(graph, to.tensors()[part], ggml_get_rows(graph, from.tensors()[part], sources), targets));
  }
  graph.Run();
}

}  // namespace kvsift

#include "cache/sparse/page_means.h"

#include <algorithm>
#include <array>

#include "kernels/entries.h"

namespace kvsift {
namespace {

/// Values are summed with the cache's own, so they are rotated only if those are.
PageLayout MeansLayout(const PageLayout& layer) {
  const CacheType plain = layer.is_latent ? CacheType::kF32 : CacheType::kF16;
  return {.key_type = CacheType::kQ8,
          .value_type = IsQuantized(layer.value_type) ? CacheType::kQ8 : plain,
          .key_size = layer.key_size,
          .value_size = layer.value_size,
          .is_latent = layer.is_latent};
}

size_t FullPages(const TokenCache& cache, HeadId id) {
  const Spill* spill = cache.spill();
  if (spill == nullptr) return cache.Pages(id).narrow_pages > 0 ? 0 : cache.Pages(id).size / kPageEntries;
  // A page that is partly on disk waits until all of it is.
  return (spill->size() % kPageEntries == 0 ? cache.tokens_seen() : spill->size()) / kPageEntries;
}

}  // namespace

PageMeans::PageMeans(const TokenCache& cache) {
  for (const HeadId id : cache.head_ids()) {
    const PageLayout layout = MeansLayout(cache.shape().layout(id.layer));
    heads_.push_back({layout, PageList(cache.shared_pool(), layout.bytes())});
  }
}

size_t PageMeans::BytesFor(const CacheShape& shape, size_t entries) {
  size_t bytes = 0;
  for (size_t layer = 0; layer < shape.layers.size(); ++layer)
    bytes += shape.layers[layer].kv_heads * MeansLayout(shape.layout(layer)).bytes();
  return DivideUp(entries / kPageEntries, kPageEntries) * bytes;
}

size_t PageMeans::bytes() const {
  size_t total = 0;
  for (const Head& head : heads_) total += head.pages.bytes();
  return total;
}

void PageMeans::Add(HeadId id, const PagedHead& entries, size_t first_slot) {
  const PagedHead means = Of(id);
  const size_t count = means.size == 0 ? 1 : kPageEntries;
  const auto average = [&](auto read, auto write, size_t channels) {
    std::array<float, kMaxHeadSize> one;
    std::array<float, kMaxHeadSize> mean;
    std::fill_n(mean.begin(), channels, 0.0F);
    const float share = 1 / static_cast<float>(count);
    for (size_t slot = first_slot; slot < first_slot + count; ++slot) {
      read(entries, slot, one.data());
      for (size_t c = 0; c < channels; ++c) mean[c] += share * one[c];
    }
    write(means, means.size, mean.data());
  };
  average(ReadKey, WriteKey, means.layout.key_size);
  if (!means.layout.is_latent) average(ReadValue, WriteValue, means.layout.value_size);
  means.tag(means.size) = entries.tag(first_slot + count / 2);
  ++heads_[id.index].size;
}

void PageMeans::Extend(const TokenCache& cache, HeadId id, size_t size) {
  const PagedHead in_memory = cache.Pages(id);
  const size_t& done = heads_[id.index].size;
  const Spill* spill = cache.spill();
  const size_t on_disk = spill == nullptr ? 0 : std::min(size, spill->size() / kPageEntries);
  if (done < on_disk) {
    spill->ForEachPage(id.index, [&](std::byte* page) { Add(id, {in_memory.layout, &page, kPageEntries}, 0); },
                       {done, on_disk});
  }
  const size_t total = spill == nullptr ? in_memory.size : cache.tokens_seen();
  while (done < size) Add(id, in_memory, in_memory.size - (total - done * kPageEntries));
}

void PageMeans::Update(const TokenCache& cache, size_t most_bytes, const ParallelFor& parallel) {
  const size_t most = most_bytes / BytesFor(cache.shape(), kPageEntries);
  std::vector<size_t> sizes;
  for (const HeadId id : cache.head_ids()) {
    const size_t full = FullPages(cache, id);
    sizes.push_back(DivideUp(full, kPageEntries) <= most ? full : most * kPageEntries);
    heads_[id.index].pages.PrepareWrite(0, DivideUp(sizes.back(), kPageEntries));
  }
  parallel(sizes.size(), [&](size_t index) { Extend(cache, cache.head_ids()[index], sizes[index]); });
}

}  // namespace kvsift

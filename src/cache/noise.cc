#include "cache/noise.h"

#include <algorithm>
#include <random>

#include "kernels/entries.h"

namespace kvsift {

void WriteNoise(const KvCache& cache, size_t newest, const ParallelFor& parallel) {
  std::vector<float> noise(2 * kMaxHeadSize);
  std::mt19937 source(cache.tokens_seen());
  std::ranges::generate(noise, [&] { return std::normal_distribution<float>()(source); });
  parallel(cache.head_ids().size(), [&](size_t index) {
    const HeadId id = cache.head_ids()[index];
    const size_t size = cache.Pages(id).size;
    DeviceLayer* device = cache.on_device(id.layer);
    const LooseHead staged(cache.shape().layout(id.layer), device == nullptr ? 0 : std::min(size, newest), nullptr);
    const PagedHead head = device == nullptr ? cache.Pages(id) : staged.head();
    std::minstd_rand random(index + 1);
    for (size_t slot = Excess(head.size, newest); slot < head.size; ++slot) {
      WriteKey(head, slot, &noise[random() % kMaxHeadSize]);
      WriteValue(head, slot, &noise[random() % kMaxHeadSize]);
    }
    if (device != nullptr) Upload(head, *device, id.head, SlotsFrom(size - head.size, size));
  });
  for (const KvCache& sliding : cache.bounded().sliding) WriteNoise(sliding, newest, parallel);
}

}  // namespace kvsift

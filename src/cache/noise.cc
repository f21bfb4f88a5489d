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
    const PagedHead head = cache.Pages(cache.head_ids()[index]);
    std::minstd_rand random(index + 1);
    for (size_t slot = Excess(head.size, newest); slot < head.size; ++slot) {
      WriteKey(head, slot, &noise[random() % kMaxHeadSize]);
      WriteValue(head, slot, &noise[random() % kMaxHeadSize]);
    }
  });
}

}  // namespace kvsift

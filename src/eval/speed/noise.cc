#include "eval/speed/noise.h"

#include <algorithm>
#include <random>

namespace kvsift {

void WriteNoise(const TokenCache& cache, size_t newest, const ParallelFor& parallel) {
  std::vector<float> noise(2 * kMaxHeadSize);
  std::mt19937 source(cache.tokens_seen());
  std::ranges::generate(noise, [&] { return std::normal_distribution<float>()(source); });
  parallel(cache.shape().stored_layers(), [&](size_t index) {
    std::minstd_rand random(index + 1);
    for (LayerStore* layer : cache.StoresOf(index)) {
      for (size_t head = 0; layer != nullptr && head < layer->shape().kv_heads; ++head) {
        const Slots slots = SlotsIn({SaturatingSub(layer->size(head), newest), layer->size(head)});
        for (const EntryPart part : {EntryPart::kKey, EntryPart::kValue}) {
          Matrix rows(slots.size(), part == EntryPart::kKey ? layer->shape().key_size : layer->shape().value_size);
          for (size_t row = 0; row < rows.rows(); ++row)
            std::copy_n(&noise[random() % kMaxHeadSize], rows.columns(), rows[row].begin());
          layer->Write(head, {part, slots, std::move(rows)});
        }
      }
    }
  });
}

}  // namespace kvsift

// The sliding and recurrent layers that a KvCache carries beside those that methods cut.
#include <utility>

#include "cache/kv_cache.h"

namespace kvsift {

void KvCache::PrepareRecurrent() {
  const BoundedShape& shape = shape_.bounded;
  if (shape.recurrent_bytes == 0) return;
  next_recurrent_ = bounded_.recurrent.use_count() == 1 ? nullptr : shape.make_recurrent(pool_);
}

RecurrentState* KvCache::CommitPass() {
  for (KvCache& sliding : bounded_.sliding) {
    const size_t pages = Excess(sliding.heads_.front().size, shape_.bounded.window()) / kPageEntries;
    for (Head& head : sliding.heads_) {
      head.pages.DropFirst(pages);
      head.size -= pages * kPageEntries;
    }
    for (const DeviceLayerPtr& layer : sliding.devices_) {
      if (layer) layer->DropOldest(pages * kPageEntries);
    }
  }
  if (next_recurrent_) bounded_.recurrent = std::exchange(next_recurrent_, nullptr);
  return bounded_.recurrent.get();
}

size_t KvCache::RetractLimit() const {
  if (shape_.bounded.recurrent_bytes > 0) return tokens_seen_;
  const size_t dropped = bounded_.sliding.empty() ? 0 : tokens_seen_ - bounded_.sliding.front().heads_.front().size;
  return dropped == 0 ? 0 : dropped + shape_.bounded.window();
}

}  // namespace kvsift

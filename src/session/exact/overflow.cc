#include "session/exact/overflow.h"

#include <utility>

#include "session/exact/spiller.h"
#include "session/reader.h"

namespace kvsift {

void EvictPastContext(Sequence& sequence, size_t coming, const std::stop_token& stop) {
  const Plan& plan = *sequence.plan;
  if (!plan.overflow || sequence.cache.context_used() + coming < plan.context()) return;
  plan.overflow->RequireRoomFor(sequence.pins.CountIn());
  Spiller(sequence).Rest();
  Sequence evicting(*plan.overflow, sequence.cache.shared_pool());
  ImageParts images = sequence.cache.images();
  evicting.cache.images().Expect(std::move(images));
  evicting.pins = sequence.pins;
  evicting.collector.frame = sequence.collector.frame;
  evicting.peak_bytes = sequence.peak_bytes;
  Reader(evicting, {.stop = stop}).Append(sequence.cache.tokens());
  sequence = std::move(evicting);
}

}  // namespace kvsift

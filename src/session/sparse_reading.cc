#include "session/sparse_reading.h"

#include "cache/sparse/sparse_tile.h"
#include "session/exact/spiller.h"

namespace kvsift {

size_t SparseReading::Prepare(size_t remaining) {
  const Plan& plan = *sequence_.plan;
  // A weight is known only with its whole row.
  if (plan.asked.sparse_prefill == 0 || plan.method.needs.mass == MassOf::kAllQueries || remaining <= kDenseTail) {
    means_.reset();
    sequence_.lent = 0;
    return remaining;
  }
  if (!means_) means_.emplace(sequence_.cache);
  // A working set may fill the memory until the first pass has freed it.
  const size_t more =
      std::min(Excess(Spiller(sequence_).SpareBytes(remaining), sequence_.lent), sequence_.cache.pool().room());
  const bool is_crowded = sequence_.cache.spill() != nullptr && sequence_.working_set.is_chosen();
  means_->Update(sequence_.cache, sequence_.lent + (is_crowded && plan.recalls() ? 0 : more), plan.engine().Parallel());
  sequence_.lent = means_->bytes();
  return remaining - kDenseTail;
}

void SparseReading::Apply(PassShare& share) {
  if (!means_ || sequence_.cache.tokens_seen() - share.tokens < (kNearPages + 2) * kPageEntries) return;
  share.means = &*means_;
  share.least_share = static_cast<float>(sequence_.plan->asked.sparse_prefill);
  sequence_.has_guessed = true;
}

}  // namespace kvsift

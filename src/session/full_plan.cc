#include "session/full_plan.h"

#include <algorithm>

#include "kvsift/bytes.h"
#include "platform/folders.h"
#include "platform/machine.h"

namespace kvsift {
namespace {

/// The buffers' share of the memory. They let the disk run on while the weights are multiplied.
constexpr size_t kBufferShare = 8;
constexpr size_t kMostBufferBytes = size_t{16} << 20;
/// Where a ratio gives no bytes to take a share of.
constexpr size_t kRatioBufferEntries = 512;
constexpr size_t kLeastBuffers = 3;
constexpr size_t kUsualBuffers = 4;
/// A sampler's candidates, and the logits of a sequence and its draft, are set aside up to a share of the memory.
constexpr size_t kBytesPerLogit = 20;
constexpr size_t kLogitShare = 16;

/// Three quarters of what the weights leave, which must stay resident too. The rest is for llama.cpp's work.
size_t AvailableForCache(const Model& model) {
  const std::optional<size_t> ram = AvailableRam();
  return ram ? std::max(SaturatingSub(*ram, model.info().weight_bytes) / 4 * 3, *ram / 8) : PagePool::kNoLimit;
}

void SizeBuffers(Plan& plan) {
  const Compression& asked = plan.asked;
  // Sliding and recurrent layers come first.
  size_t memory = SaturatingSub(plan.memory, plan.shape.BytesAtMost(0, kMaxTokens));
  if (asked.budget || plan.recall_ratio || (plan.method.scorer && !asked.kv_memory))
    memory = std::min(memory, plan.shape.BytesAtMost(asked.budget.value_or(kRatioBufferEntries), {}));
  size_t bytes = std::min(memory / kBufferShare, kMostBufferBytes);
  const size_t page = plan.shape.largest_page_bytes();
  StreamBuffers& buffers = plan.buffers;
  buffers.pages =
      std::clamp<size_t>(SaturatingSub(bytes / kUsualBuffers, 2 * kSectorBytes) / page, 1, kSpanTokens / kPageEntries);
  buffers.count = std::clamp(bytes / Segment::BufferBytes(buffers.pages, page), kLeastBuffers, ReadQueue::kMostReads);
}

void RequireRoomToRecall(Plan& plan) {
  const auto least = [&] { return plan.HeldBytes(kRoundRoom, kMaxTokens) + plan.BufferBytes(); };
  // Without a third recurrent state, a fork cannot draft, but still answers.
  if (const size_t state = plan.shape.bounded.recurrent_bytes; plan.verifies && plan.memory >= least() + 2 * state)
    plan.draft_bytes = state;
  if (plan.memory >= least()) {
    plan.draft_bytes +=
        std::min({plan.model.info().vocabulary * kBytesPerLogit, plan.memory / kLogitShare, plan.memory - least()});
    return;
  }
  if (plan.asked.kv_memory == plan.memory) {
    throw InputError(Cat("--kv-memory ", FormatBytes(plan.memory), " is too little memory: ", plan.name,
                         " needs more than ", FormatBytes(least()), " on this model."));
  }
  plan.memory = std::min(least(), plan.byte_limit);
}

}  // namespace

void ResolveFullCache(Plan& plan, const Ledger* ledger) {
  const Compression& asked = plan.asked;
  const Method& method = plan.method;
  plan.shape.has_heads = !plan.IsLossless();
  plan.shape.has_full = method.Spills() || plan.IsLossless();
  if (!method.Spills()) return;
  plan.verifies = method.verifies;
  plan.memory =
      std::min(asked.kv_memory.value_or(PagePool::kNoLimit), ledger != nullptr ? ledger->limit() : PagePool::kNoLimit);
  if (method.recall) {
    plan.byte_limit = asked.kv_memory.value_or(PagePool::kNoLimit);
    if (ledger == nullptr) plan.memory = std::min(plan.memory, AvailableForCache(plan.model));
    const double usual = method.verifies || asked.budget || asked.kv_memory ? 0 : method.schedule.default_ratio;
    if (const double ratio = asked.ratio.value_or(method.schedule.own_ratio.value_or(usual)); ratio > 0)
      plan.recall_ratio = ratio;
  }
  plan.spill = {asked.spill_dir, asked.spill_size};
  SizeBuffers(plan);
  if (method.recall) RequireRoomToRecall(plan);

  // Otherwise the disk is needed only by a text that outgrows the machine's memory, and the fault shows then.
  if (method.scorer || plan.recall_ratio || asked.budget || asked.kv_memory || !asked.spill_dir.empty())
    UnnamedFile(ledger != nullptr ? ledger->Folder() : SpillFolder(asked.spill_dir));
}

}  // namespace kvsift

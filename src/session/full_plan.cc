#include "session/full_plan.h"

#include <algorithm>

#include "cache/device/device_bytes.h"
#include "kvsift/bytes.h"
#include "platform/folders.h"
#include "platform/machine.h"

namespace kvsift {
namespace {

/// The buffers' share of the memory. They let the disk run on while the weights are multiplied.
constexpr size_t kBufferShare = 16;
constexpr size_t kMostBufferBytes = size_t{8} << 20;
/// Where a ratio gives no bytes to take a share of.
constexpr size_t kRatioBufferEntries = 512;
constexpr size_t kLeastBuffers = 3;
constexpr size_t kUsualBuffers = 4;
/// A sequence's logits, and the candidates that samplers share, are set aside up to a share of the memory.
constexpr size_t kBytesPerLogit = 16;
constexpr size_t kLogitShare = 16;

/// Three quarters of what the weights leave, which must stay resident too. The rest is for llama.cpp's work.
size_t AvailableForCache(const Model& model) {
  const std::optional<size_t> ram = AvailableRam();
  return ram ? std::max(SaturatingSub(*ram, model.engine().HostWeightBytes()) / 4 * 3, *ram / 8) : PagePool::kNoLimit;
}

/// Of a full cache that is all in memory. Its tail has a copy of the page that ends its last segment.
size_t WholeBytes(const Plan& plan, size_t tokens) {
  return plan.shape.BytesAtMost(RoundUp(tokens, kPageEntries) + 1, tokens, true);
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
    const size_t bytes =
        std::min({plan.model.info().vocabulary * kBytesPerLogit, plan.memory / kLogitShare, plan.memory - least()});
    plan.draft_bytes += bytes / 4;
    plan.sampler_bytes = bytes - bytes / 4;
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
  plan.is_approximate = method.recall && !method.verifies;
  if (!method.Spills()) return;
  plan.verifies = method.verifies;
  // Twice the entries make better drafts than finer ones do.
  const CacheShape& shape = plan.shape;
  const auto can_quantize = [](const LayerShape& layer) {
    return !layer.is_latent && (layer.device == nullptr ||
                                (layer.key_size % kBlockChannels == 0 && layer.value_size % kBlockChannels == 0));
  };
  plan.shape.quantizes_heads = method.verifies && !shape.has_heads && std::ranges::all_of(shape.layers, can_quantize) &&
                               shape.Quantized().page_row_bytes() < shape.page_row_bytes();
  // A round takes many steps at once, and the full cache has no gaps.
  plan.conventions.spreads_cuts = false;
  plan.conventions.question_gap = 0;
  plan.memory =
      std::min(asked.kv_memory.value_or(PagePool::kNoLimit), ledger != nullptr ? ledger->limit() : PagePool::kNoLimit);
  if (method.recall) {
    plan.byte_limit = asked.kv_memory.value_or(PagePool::kNoLimit);
    if (ledger == nullptr) {
      const MemoryLimit usual = plan.engine().WithGpus(AvailableForCache(plan.model));
      plan.memory = std::min(plan.memory, usual.bytes);
      plan.on_top = SaturatingSub(plan.memory, usual.bytes - usual.on_top);
    }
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

std::shared_ptr<Ledger> Plan::MakeLedger() const {
  return std::make_shared<Ledger>(recalls() ? memory : byte_limit, spill, on_top);
}

std::string Plan::NameOfSteps() const {
  const std::optional<double> share = recalls() ? recall_ratio : ratio;
  const std::optional<size_t> entries = recalls() ? asked.budget : budget;
  return Cat(name, share ? Cat(", ratio ", *share) : "", entries ? Cat(", budget ", *entries) : "",
             verifies ? ", with no drafts" : "");
}

size_t Plan::BufferBytes() const {
  return sampler_bytes + std::max(buffers.count * Segment::BufferBytes(buffers.pages, shape.largest_page_bytes()),
                                  shape.page_row_bytes());
}

size_t Plan::StagingBytes(size_t tokens) const {
  const size_t bytes = kvsift::StagingBytes(shape, tokens);
  if (bytes == 0 || !spill) return bytes;
  const size_t held =
      recalls() ? HeldBytes(kRoundRoom, tokens) + BufferBytes() : BytesFor(budget.value_or(0), tokens, true);
  return bytes <= SaturatingSub(memory, held) / 4 * 3 ? bytes : 0;
}

size_t Plan::HeldBytes(size_t entries, size_t tokens) const {
  // Its heads fill their pages. Each entry of a working set has a score.
  size_t bytes = shape.BytesAtMost(SaturatingSub(entries, kPageEntries - 1), tokens, true) + draft_bytes;
  for (const LayerShape& layer : shape.layers) bytes += layer.kv_heads * entries * sizeof(float);
  return bytes;
}

size_t Plan::EntriesIn(size_t bytes, size_t tokens) const {
  const size_t fixed = HeldBytes(kPageEntries - 1, tokens);
  if (bytes < fixed) return 0;
  return std::min(kMaxTokens,
                  (bytes - fixed) / (HeldBytes(2 * kPageEntries - 1, tokens) - fixed) * kPageEntries + kPageEntries);
}

size_t Plan::ResidentEntries(size_t tokens) const {
  if (!recalls()) return spill ? 0 : kKeepAll;
  const size_t keep = RecalledEntries(tokens);
  if (tokens <= keep && WholeBytes(*this, tokens) <= memory) return kKeepAll;
  return std::min(keep, EntriesIn(SaturatingSub(memory, BufferBytes() + StagingBytes(tokens)), tokens));
}

size_t Plan::OwnEntries() const {
  if (spill && asked.kv_memory) return std::max(budget.value_or(0) / 4, kRoundRoom);
  return spill ? RoundUp(engine().micro_batch(), kPageEntries) + kPageEntries : kMaxTokens;
}

size_t Plan::RecalledEntries(size_t tokens) const {
  if (!recall_ratio || tokens < conventions.min_tokens) return asked.budget.value_or(kKeepAll);
  return KeptCount(tokens, *recall_ratio, method.schedule.rounding);
}

size_t Plan::DiskBytes(size_t tokens) const {
  // Each page may be a segment of its own, and one that was not full is written again.
  return (DivideUp(tokens, kPageEntries) + 1) * Segment::FileBytes(shape, kPageEntries);
}

size_t Plan::StateTokens() const {
  return FullBytes({}, kMaxTokens, shape.bounded) * kPageEntries / shape.page_row_bytes();
}

size_t Plan::StateInterval() const {
  return IsLossless() && !shape.bounded.empty() ? RoundUp(std::max(2 * kSpanTokens, 2 * StateTokens()), kSpanTokens)
                                                : 0;
}

Demand Plan::DemandOf(const Work& work) const {
  const Peak peak = PeakOf(work);
  const Footprint most{peak.most_bytes, peak.disk_bytes};
  if (!recalls()) return {most, most};
  const size_t total = work.seen + work.tokens + work.steps;
  const Footprint least{std::min(memory - BufferBytes(), HeldBytes(kRoundRoom + kPageEntries, total)),
                        DiskBytes(total)};
  const size_t passing = BufferBytes() + StagingBytes(total);
  return {peak.disk_bytes > 0 ? Footprint{least.memory + passing, least.disk} : most, least, passing};
}

size_t Plan::BytesBesideHeads(size_t entries) const {
  const size_t tail = asked.kv_memory ? std::max(entries / 4, kRoundRoom) : OwnEntries();
  return spill ? BufferBytes() + DivideUp(tail, kPageEntries) * shape.page_row_bytes() : 0;
}

size_t Plan::AnswerInterval(size_t entries) const { return verifies ? kPageEntries : IntervalFor(entries); }

bool Plan::CanShareReading() const {
  return chunk == 0 && !spill && !shape.has_moves && !shape.has_residuals &&
         !(WaitsForDecode() && shape.query_ring + shape.input_ring > 0);
}

Peak Plan::PeakOf(const Work& work) const {
  const size_t total = work.seen + work.tokens + work.steps;
  if (!recalls()) {
    Peak peak = PeakOfHeads(work);
    peak.disk_bytes = spill ? DiskBytes(total) : 0;
    return peak;
  }
  const size_t resident = ResidentEntries(total);
  if (resident == kKeepAll) return {total, 0, 0, WholeBytes(*this, total), 0};
  // Beside what a budget or a ratio keeps, it holds one pass.
  const size_t sized = resident + engine().micro_batch() + kRoundRoom;
  return {kRoundRoom, 0, 0, std::min(memory, HeldBytes(sized, total) + BufferBytes() + StagingBytes(total)),
          DiskBytes(total)};
}

}  // namespace kvsift

#include "runtime/gpu/staged_attention.h"

#include <algorithm>

#include "cache/device/device_bytes.h"
#include "kvsift/error.h"
#include "runtime/cache_types.h"
#include "runtime/gpu/gpu_layer.h"

namespace kvsift {
namespace {

constexpr size_t kStashAlignment = 256;

size_t SpanBytes(const PageLayout& layout) { return kSpanTokens * EntryRowBytes(layout); }

/// In a copy of a segment, the bytes of the layers before this one.
size_t CopyBytes(const CacheShape& shape, const Gpu& gpu, size_t layers) {
  size_t bytes = 0;
  for (size_t index = 0; index < layers; ++index)
    bytes += shape.layers[index].device == &gpu ? shape.layers[index].kv_heads * SpanBytes(shape.layout(index)) : 0;
  return bytes;
}

}  // namespace

StagedAttention::StagedAttention(Gpu& gpu, std::span<const BatchItem> items, size_t first_layer, const ThreadTeam& team,
                                 std::stop_token stop)
    : gpu_(gpu), team_(team), stop_(std::move(stop)), groups_(GroupStaged(items, first_layer)) {
  for (const BatchItem& item : items) tokens_ += item.tokens;
  size_t bytes = 0;
  std::shared_ptr<Ledger> ledger;
  for (const StagedGroup& group : groups_) {
    const TokenCache& cache = *items[group.members[0].item].cache;
    if (const size_t own = SlotBytes(cache.shape(), gpu, group.longest); own > bytes)
      std::tie(bytes, ledger) = std::pair(own, cache.ledger());
  }
  leases_ = {PagePool::Charge(ledger, Device::kSlots * bytes, true),
             PagePool::Charge(ledger, gpu.is_unified() ? 0 : Device::kSlots * bytes)};
  staging_ = gpu.StagingOf(bytes);
  size_t channels = 0;
  for (const LayerShape& layer : items[0].cache->shape().layers)
    channels = std::max(channels, layer.kv_heads * std::max(layer.key_size, layer.value_size));
  stash_.reset(
      ggml_backend_buft_alloc_buffer(gpu.memory(), 2 * RoundUp(tokens_ * channels * sizeof(float), kStashAlignment)));
  if (!stash_) gpu.FailForMemory();
  FindCopies(items);
  CountDiskReads(items);
}

StagedAttention::~StagedAttention() {
  if (staging_) staging_->Abandon();
}

void StagedAttention::FindCopies(std::span<const BatchItem> items) {
  gpu_.copies().Age();
  for (const StagedGroup& group : groups_) {
    const TokenCache& cache = *items[group.members[0].item].cache;
    const size_t bytes = CopyBytes(cache.shape(), gpu_, cache.shape().layers.size());
    // Under a limit on all memory, or where it is all one, a copy would only take a segment's room.
    bool may_add = cache.ledger()->has_devices_on_top() && !gpu_.is_unified();
    std::vector<PieceCopy>& copies = copies_.emplace_back(group.pieces.size());
    for (size_t index = 0; index < copies.size(); ++index) {
      const StagedGroup::Piece& piece = group.pieces[index];
      if (piece.entries < kSpanTokens) continue;
      copies[index].copy = gpu_.copies().Find(*piece.segment);
      if (copies[index].copy || !may_add) continue;
      SegmentCopy copy{piece.segment, gpu_.ChargeIfFree(bytes)};
      if (copy.lease.use_count() > 0) copy.buffer.reset(ggml_backend_buft_alloc_buffer(gpu_.memory(), bytes));
      may_add = copy.buffer != nullptr;
      if (may_add) copies[index] = {std::make_shared<SegmentCopy>(std::move(copy)), true};
    }
  }
}

void StagedAttention::CountDiskReads(std::span<const BatchItem> items) const {
  for (size_t index = 0; index < groups_.size(); ++index) {
    const StagedGroup& group = groups_[index];
    size_t pages = 0;
    for (size_t piece = 0; piece < group.pieces.size(); ++piece) {
      if (copies_[index][piece].copy && !copies_[index][piece].is_new) continue;
      pages += SaturatingSub(DivideUp(group.pieces[piece].entries, kPageEntries),
                             group.pieces[piece].segment->resident_pages());
    }
    for (const StagedGroup::Member& member : group.members) {
      TokenCache& cache = *items[member.item].cache;
      for (const HeadId id : cache.shape().ids) {
        if (cache.shape().layers[id.layer].device == &gpu_)
          cache.disk_read_bytes += pages * cache.shape().layout(id.layer).bytes() / group.members.size();
      }
    }
  }
}

ggml_tensor* StagedAttention::Stashed(GpuGraph& graph, EntryPart part, size_t channels) const {
  const size_t offset = part == EntryPart::kKey ? 0 : ggml_backend_buffer_get_size(stash_.get()) / 2;
  return graph.At(stash_, offset, GGML_TYPE_F32, {channels, tokens_, 1, 1});
}

void StagedAttention::Stash(GpuWork& work, EntryPart part, const ggml_tensor& added) const {
  GpuGraph& graph = work.graph;
  const auto channels = static_cast<size_t>(added.ne[0]);
  ggml_tensor* rows = graph.Part(added, {channels, tokens_, 1, 1}, {added.nb[1], added.nb[2], added.nb[3]}, 0);
  graph.Add(ggml_cpy(graph, rows, Stashed(graph, part, channels)));
}

void StagedAttention::Choose(GpuWork& work, GpuAttention& attention, const HeadsOnGpu& rows, const StagedHead& head,
                             size_t member) {
  GpuGraph& graph = work.graph;
  const Reader& reader = head.readers[member];
  const WorkingSet& working_set = *reader.item->working_set;
  const ChoiceTerms& terms = terms_.try_emplace(reader.item, graph, reader, head.group->rows).first->second;
  const std::pair<size_t, size_t> offsets = head.ChoiceOffsets(member);
  const auto rows_of = [&](size_t count) {
    return count == 0 ? nullptr
                      : graph.At(staging_->on_device(head.slot), offsets.first, GGML_TYPE_I32, {count, 1, 1, 1});
  };
  const auto scores_of = [&](size_t count) {
    return graph.At(staging_->on_device(head.slot), offsets.second, GGML_TYPE_F32, {1, count, 1, 1});
  };
  const size_t earlier = working_set.Earlier(head.id).tokens.size();
  const size_t first = reader.first_token - head.readers[0].first_token;
  const TokenRange voters = VotersOf(reader, head.group->rows);
  ChooseOnGpu(graph, attention, rows,
              {working_set,
               {first + voters.begin, first + voters.end},
               terms,
               rows_of(earlier),
               scores_of(earlier),
               rows_of(head.Chosen(member)),
               scores_of(head.Chosen(member))},
              static_cast<const GpuLayer&>(reader.item->cache->layer(head.id.layer)).rows());
}

void StagedAttention::AttendToHead(GpuWork& work, const ggml_tensor& node, const StagedHead& head) {
  GpuGraph& graph = work.graph;
  graph.Then([this, head, backend = graph.backend()] {
    if (stop_.stop_requested()) throw Cancelled();
    head.Send(team_, backend);
  });
  const PageLayout& layout = head.layout;
  const size_t count = head.group->rows;
  const auto staged = [&](EntryPart part, CacheType type, size_t channels) {
    return graph.At(staging_->on_device(head.slot), head.OffsetOf(part, 0), TypeOf(type), {channels, count, 1, 1});
  };
  const RowShape shape{.columns = count};
  const HeadsOnGpu rows{head.id.head,
                        1,
                        shape,
                        layout,
                        staged(EntryPart::kKey, layout.key_type, layout.key_size),
                        layout.is_latent ? nullptr : staged(EntryPart::kValue, layout.value_type, layout.value_size),
                        count};
  const size_t heads = head.readers[0].store->shape().kv_heads;
  if (head.is_written) {
    AppendOnGpu(work, EntryPart::kKey, *Stashed(graph, EntryPart::kKey, heads * layout.key_size), head.readers, rows);
    if (!layout.is_latent)
      AppendOnGpu(work, EntryPart::kValue, *Stashed(graph, EntryPart::kValue, heads * layout.value_size), head.readers,
                  rows);
  }
  GpuAttention attention(work, node, head.readers, rows);
  attention.Attend(true, false);
  for (size_t member = 0; member < head.readers.size(); ++member) {
    if (head.Chosen(member) > 0) Choose(work, attention, rows, head, member);
  }
  graph.Then([head, backend = graph.backend()] { head.Receive(backend); });
}

void StagedAttention::Attend(GpuWork& work, const AttentionSite& site, const ggml_tensor& node) {
  // It reads from the tails what its lender has written.
  if (site.borrows) Finish(work);
  const std::vector<BatchItem>& items = site.group.items;
  for (size_t index = 0; index < groups_.size(); ++index) {
    const StagedGroup& group = groups_[index];
    std::vector<Reader> readers;
    for (const StagedGroup::Member& member : group.members) {
      size_t first_token = 0;
      for (const BatchItem& before : std::span(items).first(member.item)) first_token += before.tokens;
      const BatchItem& item = items[member.item];
      readers.push_back({&item, first_token, &member.columns, &item.cache->full().tail(site.layer)});
    }
    const IndexedShape& shape = readers[0].item->cache->shape();
    const PageLayout layout = shape.layout(site.layer);
    const size_t offset = CopyBytes(shape, gpu_, site.layer);
    for (const HeadId id : shape.head_ids({site.layer, site.layer + 1})) {
      AttendToHead(work, node,
                   {&group, copies_[index], offset + id.head * SpanBytes(layout), readers, id, layout, !site.borrows,
                    staging_.get(), heads_sent_++ % Device::kSlots});
    }
  }
}

void StagedAttention::Finish(GpuWork& work) {
  terms_.clear();
  work.graph.Then([this] {
    for (size_t slot = 0; slot < Device::kSlots; ++slot) staging_->Await(slot);
  });
}

void StagedAttention::Commit() {
  for (const std::vector<PieceCopy>& copies : copies_) {
    for (const PieceCopy& piece : copies) {
      if (piece.is_new && !gpu_.copies().Find(*piece.copy->segment.lock())) gpu_.copies().Add(piece.copy);
    }
  }
}

}  // namespace kvsift

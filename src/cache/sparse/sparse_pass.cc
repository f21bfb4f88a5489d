#include "cache/sparse/sparse_pass.h"

#include <thread>
#include <utility>

#include "cache/sparse/page_means.h"
#include "cache/sparse/sparse_tile.h"

namespace kvsift {

void SparsePass::Begin(std::span<const ExactPass::Step> steps, const PassShare& share, const PassShare& borrowing,
                       size_t threads) {
  const TokenCache& cache = *share.cache;
  const Spill& spill = *cache.spill();
  steps_ = steps;
  borrowing_tokens_ = borrowing.tokens;
  pages_ = 0;
  first_pages_.clear();
  for (const Spill::Extent& extent : spill.extents())
    first_pages_.push_back(std::exchange(pages_, pages_ + extent.pages()));
  size_t group = 0;
  for (const HeadId id : cache.head_ids()) {
    group = std::max(group, cache.shape().layers[id.layer].group);
    const size_t floats = SparseScratchFloats(cache.Pages(id), share.means->Of(id));
    worker_floats_ = std::max(worker_floats_, RoundUp(floats, kWidestVector));
  }
  worker_memory_.resize(threads * worker_floats_);
  chosen_.resize(DivideUp(share.tokens * group, kMaxJobRows) * pages_ + 1);
  addresses_.resize(pages_);
  states_ = std::make_unique<PageList>(cache.shared_pool(), ExactPass::StateBytes(cache.shape(), share.tokens));
  states_->PrepareWrite(0, 1);
  buffers_ = std::make_unique<PageList>(cache.shared_pool(), spill.buffer_bytes());
  buffers_->PrepareWrite(0, spill.settings().buffers);
  arrivals_ = 0;
  share_ = &share;
}

void SparsePass::AwaitTeam(Worker worker) {
  const size_t all = RoundUp(++arrivals_, worker.count);
  while (arrivals_ < all) std::this_thread::yield();
}

void SparsePass::Read(HeadId id, size_t extent, size_t tiles) try {
  const Spill& spill = *share_->cache->spill();
  const Segment& segment = *spill.extents()[extent].segment;
  const size_t first = first_pages_[extent];
  const size_t pages = spill.extents()[extent].pages();
  const size_t page_bytes = segment.page_bytes(id.index);
  const auto is_wanted = [&](size_t page) {
    for (size_t tile = 0; tile < tiles; ++tile) {
      if (ChosenBy(tile)[first + page] != 0) return true;
    }
    return false;
  };
  // Each run lands where a read of the whole block would put it.
  std::byte* buffer = buffers_->data()[extent % spill.settings().buffers];
  const size_t block_start = segment.Locate(id.index, 0, pages, buffer).offset;
  for (size_t begin = 0, end = 0; begin < pages && !has_failed_; begin = end + 1) {
    for (end = begin; end < pages && is_wanted(end);) ++end;
    if (end == begin) continue;
    std::byte* to = buffer + (segment.Locate(id.index, begin, end, buffer).offset - block_start);
    std::byte* run = segment.Read(id.index, begin, end, to);
    for (size_t page = begin; page < end; ++page) addresses_[first + page] = run + (page - begin) * page_bytes;
    bytes_read_ += (end - begin) * page_bytes;
  }
} catch (...) {
  if (!has_failed_.exchange(true)) failure_ = std::current_exception();
}

void SparsePass::Attend(size_t step, Rows<const float> queries, Rows<float> output, Worker worker) {
  const TokenCache& cache = *share_->cache;
  const size_t layer = steps_[step].layer;
  const LayerShape& shape = cache.shape().layers[layer];
  const std::span<const Spill::Extent> extents = cache.spill()->extents();
  const size_t tokens = steps_[step].borrows ? borrowing_tokens_ : share_->tokens;
  const size_t tiles = DivideUp(tokens * shape.group, kMaxJobRows);
  float* scratch = &worker_memory_[worker.index * worker_floats_];
  for (const HeadId id : cache.head_ids({layer, layer + 1})) {
    const PagedHead newest = cache.Pages(id);
    AttendJob near{.head = newest,
                   .queries = queries.From(0, id.head * shape.group),
                   .group = shape.group,
                   .first_visible = newest.size - tokens + 1,
                   .scale = shape.scale,
                   .entry_begin = newest.size - cache.unspilled(),
                   .entry_end = newest.size,
                   .rules = shape.RulesFrom(id.head * shape.group)};
    near.rules.sees_ahead = cache.sees_ahead() && !shape.is_always_causal;
    const auto for_own_tiles = [&](const auto& work) {
      for (size_t tile = worker.index; tile < tiles; tile += worker.count) {
        near.row_begin = tile * kMaxJobRows;
        near.row_end = std::min(near.row_begin + kMaxJobRows, tokens * shape.group);
        work(ChosenBy(tile),
             reinterpret_cast<float*>(states_->data()[0]) + near.row_begin * StateStride(newest.layout));
      }
    };
    // Another thread may still be at the last layer's states, which lie otherwise.
    AwaitTeam(worker);
    for_own_tiles([&](std::span<uint8_t> chosen, float* states) {
      kvsift::Attend(near, scratch, states);
      ChoosePages(near, share_->means->Of(id), share_->least_share, chosen, scratch, states);
    });
    for (size_t first = 0, end = 0; first < extents.size(); first = end) {
      end = std::min(extents.size(), first + cache.spill()->settings().buffers);
      AwaitTeam(worker);
      for (size_t extent = first + worker.index; extent < end; extent += worker.count) Read(id, extent, tiles);
      AwaitTeam(worker);
      if (has_failed_) continue;
      const size_t page = first_pages_[first];
      const size_t entries = (first_pages_[end - 1] - page) * kPageEntries + extents[end - 1].entries;
      for_own_tiles([&](std::span<const uint8_t> chosen, float* states) {
        AttendToChosen(near, {newest.layout, &addresses_[page], entries}, chosen.subspan(page), scratch, states);
      });
    }
    for_own_tiles([&](std::span<const uint8_t> /*chosen*/, const float* states) {
      FinishAttention(near, states, 1, output.From(0, id.head * shape.group));
    });
  }
}

std::exception_ptr SparsePass::End() {
  if (share_ != nullptr) std::exchange(share_, nullptr)->cache->disk_read_bytes += bytes_read_.exchange(0);
  buffers_.reset();
  states_.reset();
  has_failed_ = false;
  return std::exchange(failure_, nullptr);
}

}  // namespace kvsift

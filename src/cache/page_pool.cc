#include "cache/page_pool.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "platform/pages.h"

namespace kvsift {
namespace {

constexpr size_t kSlabBytes = size_t{16} << 20;

}  // namespace

size_t PagePool::Slab::mapped_bytes() const { return RoundUp(references.size() * page_bytes, SystemPageBytes()); }

void PagePool::Slab::ReturnToSystem(size_t index) const {
  // Our pages straddle the system's, so an edge can go only when the neighbours that share it are free too.
  const size_t unit = SystemPageBytes();
  const auto is_free = [&](size_t offset) {
    const size_t last = std::min(DivideUp(offset + unit, page_bytes), references.size());
    return std::all_of(&references[offset / page_bytes], references.data() + last, [](uint32_t n) { return n == 0; });
  };
  size_t begin = RoundDown(index * page_bytes, unit);
  size_t end = RoundUp((index + 1) * page_bytes, unit);
  if (!is_free(end - unit)) end -= unit;
  if (!is_free(begin)) begin += unit;
  if (begin < end) DiscardPages(base + begin, end - begin);
}

PagePool::Slab& PagePool::SlabOf(std::byte* page) { return std::prev(slabs_.upper_bound(page))->second; }

PagePool::Slab& PagePool::SlabWithRoom(size_t page_bytes) {
  const auto has_room = [&](const Slab& slab) {
    return slab.page_bytes == page_bytes && slab.used < slab.references.size();
  };
  if (last_used_ != nullptr && has_room(*last_used_)) return *last_used_;
  for (auto& [base, slab] : slabs_) {
    if (has_room(slab)) return slab;
  }
  Slab slab{nullptr, page_bytes, std::vector<uint32_t>(DivideUp(kSlabBytes, page_bytes))};
  slab.base = MapPages(slab.mapped_bytes());
  if (slab.base == nullptr)
    throw MemoryError(Cat("out of memory with ", FormatBytes(bytes_), " of cache. Bound it with --kv-memory."));
  return slabs_.emplace(slab.base, std::move(slab)).first->second;
}

size_t PagePool::RoomFor(bool is_on_device) const {
  return SaturatingSub(limit_ - bytes_, is_on_device ? 0 : SaturatingSub(on_top_, device_bytes_));
}

size_t PagePool::room() const {
  const std::scoped_lock lock(mutex_);
  return RoomFor(false);
}

std::unique_lock<std::mutex> PagePool::AwaitRoom(size_t bytes, bool is_on_device) {
  std::unique_lock lock(mutex_);
  for (bool may_reclaim = true; may_reclaim && bytes > RoomFor(is_on_device); lock.lock()) {
    const size_t lacking = bytes - RoomFor(is_on_device);
    lock.unlock();
    may_reclaim = Reclaim(lacking);
  }
  if (bytes > RoomFor(is_on_device)) {
    throw MemoryError(
        Cat("the cache needs more than its limit of ", FormatBytes(limit_ - on_top_), ". Raise --kv-memory."));
  }
  return lock;
}

PagePool::Lease PagePool::Charge(const std::shared_ptr<PagePool>& pool, size_t bytes, bool is_on_device) {
  const size_t there = is_on_device ? bytes : 0;
  {
    const std::unique_lock lock = pool->AwaitRoom(bytes, is_on_device);
    pool->bytes_ += bytes;
    pool->device_bytes_ += there;
    pool->peak_bytes_ = std::max(pool->peak_bytes_, pool->bytes_);
  }
  return {nullptr, [pool, bytes, there](void* /*nothing*/) {
            const std::scoped_lock lock(pool->mutex_);
            pool->bytes_ -= bytes;
            pool->device_bytes_ -= there;
          }};
}

std::byte* PagePool::Allocate(size_t bytes) {
  const std::unique_lock lock = AwaitRoom(bytes, false);
  Slab& slab = SlabWithRoom(bytes);
  last_used_ = &slab;
  while (slab.references[slab.search_from] != 0) ++slab.search_from;
  slab.references[slab.search_from] = 1;
  ++slab.used;
  bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  std::byte* page = slab.base + slab.search_from * bytes;
  // Touched in order, the system's pages tend to lie in order too, and are then read up to a tenth faster.
  for (size_t offset = 0; offset < bytes; offset += SystemPageBytes()) page[offset] = std::byte{0};
  page[bytes - 1] = std::byte{0};
  return page;
}

void PagePool::Retain(std::byte* page) {
  const std::scoped_lock lock(mutex_);
  Slab& slab = SlabOf(page);
  ++slab.references[slab.IndexOf(page)];
}

void PagePool::Release(std::byte* page) {
  const std::scoped_lock lock(mutex_);
  Slab& slab = SlabOf(page);
  const size_t index = slab.IndexOf(page);
  if (--slab.references[index] > 0) return;
  bytes_ -= slab.page_bytes;
  slab.search_from = std::min(slab.search_from, index);
  last_used_ = nullptr;
  if (--slab.used > 0) {
    slab.ReturnToSystem(index);
  } else {
    std::byte* base = slab.base;
    UnmapPages(base, slab.mapped_bytes());
    slabs_.erase(base);
  }
}

bool PagePool::IsShared(std::byte* page) {
  const std::scoped_lock lock(mutex_);
  const Slab& slab = SlabOf(page);
  return slab.references[slab.IndexOf(page)] > 1;
}

size_t PagePool::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

size_t PagePool::peak_bytes() const {
  const std::scoped_lock lock(mutex_);
  return peak_bytes_;
}

}  // namespace kvsift

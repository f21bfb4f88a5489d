#include "cache/full/ledger.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/strings.h"
#include "cache/full/segment.h"
#include "kvsift/bytes.h"
#include "platform/folders.h"

namespace kvsift {
namespace {

thread_local size_t sparings = 0;

}  // namespace

Ledger::Sparing::Sparing() { ++sparings; }

Ledger::Sparing::~Sparing() { --sparings; }

bool Ledger::Admits(std::span<const Demand> demands) const {
  const auto fits = [&](Footprint Demand::* form, size_t memory) {
    size_t disk = 0;
    for (const Demand& demand : demands) {
      memory += (demand.*form).memory;
      disk += (demand.*form).disk;
    }
    return memory <= limit() && (disk == 0 || disk <= std::min(disk_limit().value_or(disk), disk_bytes() + DiskRoom()));
  };
  return fits(&Demand::resident, 0) || fits(&Demand::spilled, std::ranges::max(demands, {}, &Demand::buffers).buffers);
}

void Ledger::Watch(const std::shared_ptr<Segment>& segment) {
  const std::scoped_lock lock(segments_mutex_);
  if (segments_.size() == segments_.capacity()) std::erase_if(segments_, [](const auto& one) { return one.expired(); });
  segments_.push_back(segment);
}

std::shared_ptr<Segment> Ledger::LeastNeeded() {
  const std::scoped_lock lock(segments_mutex_);
  std::shared_ptr<Segment> least;
  for (const std::weak_ptr<Segment>& one : segments_) {
    const std::shared_ptr<Segment> segment = one.lock();
    if (segment && segment->resident_pages() > 0 && (!least || segment->need() < least->need())) least = segment;
  }
  return least;
}

bool Ledger::MoveDown(size_t bytes, Priority most) {
  const std::shared_ptr<Segment> segment = spill_ ? LeastNeeded() : nullptr;
  const Priority priority = segment ? segment->need().priority : Priority::kResident;
  if (priority != Priority::kIdle && sparings > 0) return false;
  if (priority != Priority::kIdle && idle_.move_down && idle_.move_down()) return true;
  if (priority > most) return false;
  try {
    const auto pages = segment->Evict(DivideUp(bytes, segment->shape().page_row_bytes()));
    // A pass on another thread may still be reading them.
    while (!pages.expired()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  } catch (const DiskError&) {
    if (!idle_.drop_from_memory || !idle_.drop_from_memory()) throw;
  }
  return true;
}

void Ledger::MakeRoom(size_t bytes, Priority most) {
  for (size_t free = room(); free < bytes && MoveDown(bytes - free, most);) free = room();
}

size_t Ledger::reclaimable_room() const { return idle_.move_down ? limit() : room_beside_segments(); }

std::string Ledger::Folder() const { return SpillFolder(spill_ ? spill_->folder : ""); }

size_t Ledger::DiskRoom() const try {
  const DiskSpace space = SpaceIn(Folder());
  return std::min(SaturatingSub(space.free, space.headroom),
                  SaturatingSub(disk_limit().value_or(SIZE_MAX), disk_bytes()));
} catch (const DiskError&) {
  return 0;
}

void Ledger::RequireDisk(size_t bytes) const {
  const std::string folder = Folder();
  while ((bytes > DiskRoom() || has_too_many_files()) && idle_.drop_from_disk && idle_.drop_from_disk()) {
  }
  if (const size_t most = disk_limit().value_or(SIZE_MAX); disk_bytes() + bytes > most) {
    throw DiskFull(Cat("the cache needs ", FormatBytes(disk_bytes() + bytes), " on disk, and --spill-size is ",
                       FormatBytes(most), ". Raise it."));
  }
  if (const size_t free = SpaceIn(folder).free; bytes > free) {
    throw DiskFull(Cat("the disk is full: the cache needs ", FormatBytes(bytes), " more in ", Quote(folder), ", and ",
                       FormatBytes(free), " are free. Give another --spill-dir."));
  }
}

bool Ledger::has_too_many_files() const { return std::cmp_greater(disk_bytes_.use_count(), MostOpenFiles() / 2); }

PagePool::Lease Ledger::ChargeDisk(size_t bytes) const {
  *disk_bytes_ += bytes;
  return {nullptr, [total = disk_bytes_, bytes](void* /*nothing*/) { *total -= bytes; }};
}

}  // namespace kvsift

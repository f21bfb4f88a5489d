#pragma once
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/page_pool.h"

namespace kvsift {

class Segment;

/// How much a segment's memory is needed. Lower ones move down first.
enum class Priority : uint8_t { kIdle, kRunning, kResident };

struct SpillOptions {
  std::string folder;  // As SpillFolder takes it.
  std::optional<size_t> size;
};

struct Footprint {
  size_t memory = 0;
  size_t disk = 0;
};

/// What some work takes at its height.
struct Demand {
  Footprint resident;  // With all in memory that may be.
  Footprint spilled;   // With as little there as it can do with.
  size_t buffers = 0;  // Beside that, during a pass. Passes take turns, so they need room for this only once.
};

/// The one account of memory and disk, for a session and its forks or for a whole service. When memory runs out, it
/// moves segments to disk. Safe to use from several threads.
class Ledger final : public PagePool {
 public:
  /// What a service does with its idle caches when room runs out. Each returns whether it found one.
  struct IdleCaches {
    std::function<bool()> move_down;
    std::function<bool()> drop_from_memory;
    std::function<bool()> drop_from_disk;
    std::function<bool()> is_on_device;
  };
  /// While one lives, its thread's allocations displace only idle segments. So an idle cache can allocate while it is
  /// being moved down.
  class Sparing {
   public:
    Sparing();
    Sparing(const Sparing&) = delete;
    Sparing& operator=(const Sparing&) = delete;
    ~Sparing();
  };

  /// Without `spill`, nothing moves down.
  explicit Ledger(size_t memory = kNoLimit, std::optional<SpillOptions> spill = {}, size_t on_top = 0)
      : PagePool(memory, on_top), spill_(std::move(spill)) {}

  /// Before any other use, and with none after the last.
  void SetIdleCaches(IdleCaches idle) { idle_ = std::move(idle); }
  /// Whether all these fit at once, once the idle caches have made room.
  bool Admits(std::span<const Demand> demands) const;

  void Watch(const std::shared_ptr<Segment>& segment);
  /// Moves down what has at most this priority until `bytes` are free, or nothing is left. Throws DiskError.
  void MakeRoom(size_t bytes, Priority most);
  /// What could be allocated once all that can has moved down.
  size_t reclaimable_room() const;
  /// The same if the idle caches stay.
  size_t room_beside_segments() const { return limit() - SaturatingSub(bytes(), spill_ ? segment_bytes.load() : 0); }
  bool has_idle_on_device() const { return idle_.is_on_device && idle_.is_on_device(); }
  bool MoveIdleDown() override { return has_idle_on_device() && idle_.move_down(); }
  bool can_spill() const { return spill_.has_value(); }

  /// Makes the spill folder if it is missing. Throws DiskError.
  std::string Folder() const;
  /// Drops idle caches until this many more bytes leave the disk its headroom. Throws DiskFull if they cannot fit.
  void RequireDisk(size_t bytes) const;
  /// Counts a file for as long as the result lives.
  Lease ChargeDisk(size_t bytes) const;
  size_t disk_bytes() const { return *disk_bytes_; }
  /// Each is open, and half of the descriptors are left for sockets.
  bool has_too_many_files() const;
  std::optional<size_t> disk_limit() const { return spill_ ? spill_->size : std::nullopt; }
  /// What can still be written there and leave the headroom.
  size_t DiskRoom() const;

  // Segments keep these.
  std::atomic<size_t> segment_bytes = 0;
  std::atomic<uint64_t> clock = 0;

 private:
  bool Reclaim(size_t bytes) override { return MoveDown(bytes, Priority::kRunning); }
  bool MoveDown(size_t bytes, Priority most);
  std::shared_ptr<Segment> LeastNeeded();

  const std::optional<SpillOptions> spill_;
  IdleCaches idle_;
  const std::shared_ptr<std::atomic<size_t>> disk_bytes_ = std::make_shared<std::atomic<size_t>>();
  std::mutex segments_mutex_;
  std::vector<std::weak_ptr<Segment>> segments_;
};

}  // namespace kvsift

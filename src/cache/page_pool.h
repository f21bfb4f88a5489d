#pragma once
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace kvsift {

/// Reference-counted pages, and the memory account of a session and its forks. A page whose last reference goes is
/// returned to the operating system at once. Safe to use from several threads.
class PagePool {
 public:
  static constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

  /// `on_top` is the part of the limit that only devices may take.
  explicit PagePool(size_t limit = kNoLimit, size_t on_top = 0) : limit_(limit), on_top_(on_top) {}
  virtual ~PagePool() = default;
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// A page with one reference and arbitrary content. Throws MemoryError.
  std::byte* Allocate(size_t bytes);
  void Retain(std::byte* page);
  void Release(std::byte* page);
  bool IsShared(std::byte* page);

  /// Counts bytes that lie elsewhere, for as long as the result lives. Throws MemoryError.
  using Lease = std::shared_ptr<void>;
  static Lease Charge(const std::shared_ptr<PagePool>& pool, size_t bytes, bool is_on_device = false);

  size_t limit() const { return limit_; }
  /// Whether the devices' own limits are all that bounds them.
  bool has_devices_on_top() const { return on_top_ > 0 || limit_ == kNoLimit; }
  /// What the host can allocate as things stand.
  size_t room() const;
  size_t bytes() const;
  size_t peak_bytes() const;
  /// For a device that is full: has one idle cache give up its memory, and returns whether there was one.
  virtual bool MoveIdleDown() { return false; }

 protected:
  /// Is asked for the bytes that an allocation lacks, until there is room or it returns false. It must not allocate.
  virtual bool Reclaim(size_t /*bytes*/) { return false; }

 private:
  /// One mapping, cut into pages of one size. Only the parts in use are resident.
  struct Slab {
    std::byte* base;
    size_t page_bytes;
    std::vector<uint32_t> references;
    size_t used = 0;
    size_t search_from = 0;  // No page before this one is free.

    size_t mapped_bytes() const;
    size_t IndexOf(const std::byte* page) const { return static_cast<size_t>(page - base) / page_bytes; }
    void ReturnToSystem(size_t index) const;
  };

  /// Returns the lock, once `bytes` more are within the limit.
  std::unique_lock<std::mutex> AwaitRoom(size_t bytes, bool is_on_device);
  size_t RoomFor(bool is_on_device) const;
  Slab& SlabOf(std::byte* page);
  Slab& SlabWithRoom(size_t page_bytes);

  const size_t limit_;
  const size_t on_top_;
  mutable std::mutex mutex_;
  std::map<std::byte*, Slab> slabs_;
  Slab* last_used_ = nullptr;
  size_t bytes_ = 0;
  size_t device_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

}  // namespace kvsift

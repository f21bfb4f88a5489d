#pragma once
#include <array>
#include <functional>

#include "cache/entries.h"
#include "runtime/gpu/buffers.h"
#include "runtime/gpu/gpu.h"

namespace kvsift {

/// The slots that entries pass through on their way to a GPU. While it attends to one, the other is filled and sent on
/// a stream of its own. Each has the same bytes on the device and in pinned memory; where memory is unified, once.
///
/// `backend` is always the one that computes.
class Staging {
 public:
  /// Throws MemoryError.
  Staging(Gpu& gpu, size_t slot_bytes);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() = default;

  size_t slot_bytes() const { return slot_bytes_; }
  const ggml_backend_buffer_ptr& on_device(size_t slot) const { return slots_.at(slot).device; }
  std::byte* on_host(size_t slot) const { return BaseOf(slots_.at(slot).host); }

  /// Waits until the slot's last use is over, and runs what was to follow that.
  void Await(size_t slot);
  void Upload(size_t slot, SlotRange bytes);
  /// Within the device, beside the uploads. Vulkan would not order it among the backend's own work.
  void Copy(const ggml_tensor& from, ggml_tensor to);
  void AwaitCopies();
  /// What the backend is given next waits for those.
  void EndUploads(size_t slot, ggml_backend_t backend);
  /// Once the backend has done what it has been given.
  void Download(size_t slot, SlotRange bytes, ggml_backend_t backend);
  /// Ends the slot's use with that.
  void Release(size_t slot, ggml_backend_t backend, std::function<void()> then);
  /// After a failure: waits for the copies, and forgets what was to follow.
  void Abandon();

 private:
  /// A point in a stream. A device without events waits for all of the stream.
  struct Fence {
    ggml_backend_event_ptr event;
    ggml_backend_t stream = nullptr;  // Null once it has passed.

    void Record(ggml_backend_t backend);
    void Await();
  };
  struct Slot {
    ggml_backend_buffer_ptr host;
    ggml_backend_buffer_ptr device;
    Fence uploaded;
    Fence released;
    std::function<void()> then;
  };

  size_t slot_bytes_;
  bool is_shared_ = false;
  PagePool::Lease lease_;
  ggml_backend_ptr copier_;
  std::array<Slot, Device::kSlots> slots_;
};

}  // namespace kvsift

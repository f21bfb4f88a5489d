#pragma once
#include "session/sequence.h"

namespace kvsift {

/// What the devices have room for, of a sequence's full cache. All of it lies there while that fits. After that it is
/// *staged*: it lies on the host, and passes through the devices. It lasts for one call.
class DeviceRoom {
 public:
  explicit DeviceRoom(const Sequence& sequence);

  /// Whether all of it can be there, with `coming` more tokens.
  bool HoldsWhole(size_t coming) const;
  /// Whether a pass has room for its slots. If not, the host attends.
  bool CanStage(size_t coming) const;
  /// The rows per head that a working set may have beside the slots.
  size_t WorkingRows(size_t coming) const;

 private:
  /// What a device can still give, beside what the sliding and recurrent layers are going to take.
  size_t Free(const Device& device, size_t total) const;
  /// The same once its working set has gone.
  size_t FreeToStage(const Device& device, size_t total) const;
  size_t Growth(const Device& device, size_t coming) const;

  const Sequence& sequence_;
  const Plan& plan_;
  const TokenCache& cache_;
  std::vector<Device*> devices_;
};

}  // namespace kvsift

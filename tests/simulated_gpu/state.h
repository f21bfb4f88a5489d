// What the parts of the simulated backend share. Each of ggml's calls holds the mutex.
#pragma once
#include <deque>
#include <mutex>
#include <string>

#include "ggml-backend-impl.h"
#include "simulated_gpu.h"
#include "streams.h"

namespace kvsift::simulated {

struct Device {
  std::string name;
  Card card;
  size_t used = 0;
  ggml_backend_device device = {};
  ggml_backend_buffer_type memory = {};
};

struct State {
  std::recursive_mutex mutex;
  std::deque<Device> devices;
  Streams streams;
  Counts counts;
  std::map<const std::byte*, size_t> pinned;
};

State& TheState();

inline Device& DeviceOf(ggml_backend_dev_t device) { return *static_cast<Device*>(device->context); }

// memory.cc
ggml_backend_buffer_type_i DeviceMemory();
ggml_backend_buffer_type_t PinnedMemory();
ggml_backend_buffer_t Mapped(Device& device, void* host, size_t bytes);
bool IsOnDevice(const ggml_tensor& tensor);
bool IsPinned(const void* host, size_t bytes);
/// Where some of a tensor's bytes really are. They must lie within its buffer.
Access Reach(const ggml_tensor& tensor, size_t offset, size_t bytes, bool writes);
inline std::byte* BytesOf(const Access& access) { return const_cast<std::byte*>(access.begin); }

// backend.cc
ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* parameters);

}  // namespace kvsift::simulated

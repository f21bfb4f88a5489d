// The devices' buffers. Their addresses lie in a mapping that faults when touched, and their bytes lie elsewhere.
#include <sys/mman.h>

#include <cstring>
#include <memory>

#include "cuda_rules.h"
#include "ggml-impl.h"
#include "state.h"

namespace kvsift::simulated {
namespace {

constexpr size_t kAlignment = 128;
constexpr std::align_val_t kHostAlignment{4096};

struct Buffer {
  std::byte* addresses;
  std::byte* bytes;
};

Buffer& Of(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

/// The host waits for such a copy.
std::byte* Touch(const Access& access, size_t Counts::* moved) {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  state.streams.TouchFromHost(access);
  ++state.counts.synchronisations;
  if (moved != nullptr) state.counts.*moved += access.end - access.begin;
  return BytesOf(access);
}

void Free(ggml_backend_buffer_t buffer) {
  const std::unique_ptr<Buffer> own(&Of(buffer));
  const std::scoped_lock lock(TheState().mutex);
  TheState().streams.TouchFromHost({own->bytes, own->bytes + buffer->size, true});
  if (own->addresses == own->bytes) return;
  munmap(own->addresses, buffer->size);
  operator delete(own->bytes, kHostAlignment);
  DeviceOf(buffer->buft->device).used -= buffer->size;
}

void* Base(ggml_backend_buffer_t buffer) { return Of(buffer).addresses; }

void Fill(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, uint8_t value, size_t offset, size_t bytes) {
  std::memset(Touch(Reach(*tensor, offset, bytes, true), nullptr), value, bytes);
}

void Set(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, const void* from, size_t offset, size_t bytes) {
  std::memcpy(Touch(Reach(*tensor, offset, bytes, true), &Counts::uploaded_bytes), from, bytes);
}

void Get(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* to, size_t offset, size_t bytes) {
  std::memcpy(to, Touch(Reach(*tensor, offset, bytes, false), &Counts::downloaded_bytes), bytes);
}

bool Copy(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* from, ggml_tensor* to) {
  if (!IsOnDevice(*from)) return false;
  const size_t bytes = ggml_nbytes(from);
  std::memcpy(Touch(Reach(*to, 0, bytes, true), nullptr), Reach(*from, 0, bytes, false).begin, bytes);
  return true;
}

void Clear(ggml_backend_buffer_t buffer, uint8_t value) {
  std::memset(Touch({Of(buffer).bytes, Of(buffer).bytes + buffer->size, true}, nullptr), value, buffer->size);
}

ggml_backend_buffer_t Wrap(ggml_backend_buffer_type_t memory, Buffer buffer, size_t bytes) {
  return ggml_backend_buffer_init(memory,
                                  {.free_buffer = Free,
                                   .get_base = Base,
                                   .memset_tensor = Fill,
                                   .set_tensor = Set,
                                   .get_tensor = Get,
                                   .cpy_tensor = Copy,
                                   .clear = Clear},
                                  new Buffer(buffer), bytes);
}

ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t memory, size_t bytes) {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  Device& device = DeviceOf(memory->device);
  if (device.used + bytes > device.card.bytes) {
    GGML_LOG_ERROR("%s: allocating %zu bytes on %s failed: out of memory\n", __func__, bytes, device.name.c_str());
    return nullptr;
  }
  device.used += bytes;
  state.counts.peak_bytes = std::max(state.counts.peak_bytes, device.used);
  const Buffer buffer{static_cast<std::byte*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                      static_cast<std::byte*>(operator new(bytes, kHostAlignment))};
  // New memory may hold anything, and this is NaN.
  std::memset(buffer.bytes, 0xFF, bytes);
  return Wrap(memory, buffer, bytes);
}

ggml_backend_buffer_t Pin(ggml_backend_buffer_type_t memory, size_t bytes) {
  auto* host = static_cast<std::byte*>(operator new(bytes, kHostAlignment));
  ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(host, bytes);
  buffer->buft = memory;
  buffer->iface.free_buffer = [](ggml_backend_buffer_t own) {
    const std::scoped_lock lock(TheState().mutex);
    auto* base = static_cast<std::byte*>(own->context);
    TheState().streams.TouchFromHost({base, base + own->size, true});
    TheState().pinned.erase(base);
    operator delete(base, kHostAlignment);
  };
  const std::scoped_lock lock(TheState().mutex);
  TheState().pinned[host] = bytes;
  return buffer;
}

ggml_backend_buffer_t BufferOf(const ggml_tensor& tensor) {
  return tensor.view_src != nullptr ? tensor.view_src->buffer : tensor.buffer;
}

}  // namespace

ggml_backend_buffer_type_i DeviceMemory() {
  return {.get_name = [](ggml_backend_buffer_type_t memory) { return DeviceOf(memory->device).name.c_str(); },
          .alloc_buffer = Allocate,
          .get_alignment = [](ggml_backend_buffer_type_t /*memory*/) { return kAlignment; },
          .get_alloc_size = [](ggml_backend_buffer_type_t /*memory*/,
                               const ggml_tensor* tensor) { return CudaBytes(*tensor); }};
}

ggml_backend_buffer_type_t PinnedMemory() {
  static ggml_backend_buffer_type memory = {
      {.get_name = [](ggml_backend_buffer_type_t /*memory*/) { return "Simulated_Host"; },
       .alloc_buffer = Pin,
       .get_alignment = ggml_backend_cpu_buffer_type()->iface.get_alignment,
       .is_host = ggml_backend_cpu_buffer_type()->iface.is_host},
      &TheState().devices[0].device,
      nullptr};
  return &memory;
}

ggml_backend_buffer_t Mapped(Device& device, void* host, size_t bytes) {
  return Wrap(&device.memory, {static_cast<std::byte*>(host), static_cast<std::byte*>(host)}, bytes);
}

bool IsOnDevice(const ggml_tensor& tensor) {
  return BufferOf(tensor) != nullptr && BufferOf(tensor)->iface.free_buffer == Free;
}

bool IsPinned(const void* host, size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(host);
  const auto after = TheState().pinned.upper_bound(begin);
  return after != TheState().pinned.begin() && begin + bytes <= std::prev(after)->first + std::prev(after)->second;
}

Access Reach(const ggml_tensor& tensor, size_t offset, size_t bytes, bool writes) {
  if (!IsOnDevice(tensor)) GGML_ABORT("the tensor '%s' is not on the device", tensor.name);
  const Buffer& buffer = Of(BufferOf(tensor));
  const size_t start = static_cast<std::byte*>(tensor.data) - buffer.addresses + offset;
  if (start > BufferOf(tensor)->size || bytes > BufferOf(tensor)->size - start)
    GGML_ABORT("the tensor '%s' reaches outside its buffer", tensor.name);
  return {buffer.bytes + start, buffer.bytes + start + bytes, writes};
}

}  // namespace kvsift::simulated

#include "runtime/gpu/staging.h"

#include <utility>

namespace kvsift {

void Staging::Fence::Record(ggml_backend_t backend) {
  stream = backend;
  if (event) ggml_backend_event_record(event.get(), backend);
}

void Staging::Fence::Await() {
  if (stream != nullptr) event ? ggml_backend_event_synchronize(event.get()) : ggml_backend_synchronize(stream);
  stream = nullptr;
}

Staging::Staging(Gpu& gpu, size_t slot_bytes)
    : slot_bytes_(slot_bytes),
      lease_(gpu.Charge(Device::kSlots * slot_bytes, nullptr)),
      copier_(ggml_backend_dev_init(gpu.device(), nullptr)) {
  if (!copier_) gpu.FailForMemory();
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(gpu.device(), &properties);
  is_shared_ = properties.caps.buffer_from_host_ptr;
  for (Slot& slot : slots_) {
    slot.host = PinnedBuffer(gpu.device(), slot_bytes);
    slot.device.reset(
        is_shared_ ? ggml_backend_dev_buffer_from_host_ptr(gpu.device(), BaseOf(slot.host), slot_bytes, slot_bytes)
                   : ggml_backend_buft_alloc_buffer(gpu.memory(), slot_bytes));
    if (!slot.device) gpu.FailForMemory();
    slot.uploaded.event.reset(ggml_backend_event_new(gpu.device()));
    slot.released.event.reset(ggml_backend_event_new(gpu.device()));
  }
}

void Staging::Await(size_t slot) {
  Slot& own = slots_.at(slot);
  own.released.Await();
  // It has passed, but Vulkan reuses an event only once it has been waited for.
  own.uploaded.Await();
  if (const std::function<void()> then = std::exchange(own.then, nullptr)) then();
}

void Staging::Upload(size_t slot, SlotRange bytes) {
  if (is_shared_ || bytes.size() == 0) return;
  ggml_tensor all = BytesIn(on_device(slot), 0, slot_bytes_);
  ggml_backend_tensor_set_async(copier_.get(), &all, on_host(slot) + bytes.begin, bytes.begin, bytes.size());
}

void Staging::Copy(const ggml_tensor& from, ggml_tensor to) {
  ggml_backend_tensor_copy_async(copier_.get(), copier_.get(), &from, &to);
}

void Staging::AwaitCopies() { ggml_backend_synchronize(copier_.get()); }

void Staging::EndUploads(size_t slot, ggml_backend_t backend) {
  if (is_shared_) return;
  Fence& uploaded = slots_.at(slot).uploaded;
  uploaded.Record(copier_.get());
  uploaded.event ? ggml_backend_event_wait(backend, uploaded.event.get()) : uploaded.Await();
}

void Staging::Download(size_t slot, SlotRange bytes, ggml_backend_t backend) {
  if (is_shared_ || bytes.size() == 0) return;
  const ggml_tensor all = BytesIn(on_device(slot), 0, slot_bytes_);
  ggml_backend_tensor_get_async(backend, &all, on_host(slot) + bytes.begin, bytes.begin, bytes.size());
}

void Staging::Release(size_t slot, ggml_backend_t backend, std::function<void()> then) {
  slots_.at(slot).released.Record(backend);
  slots_.at(slot).then = std::move(then);
}

void Staging::Abandon() {
  AwaitCopies();
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    slots_.at(slot).then = nullptr;
    Await(slot);
  }
}

}  // namespace kvsift

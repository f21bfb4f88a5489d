// The devices, as ggml's registry lists them.
#include <cstdlib>
#include <sstream>
#include <utility>

#include "cuda_rules.h"
#include "state.h"

namespace kvsift::simulated {
namespace {

ggml_backend_reg_t Registry();

const char* Description(ggml_backend_dev_t /*device*/) { return "a simulated GPU"; }

void Memory(ggml_backend_dev_t device, size_t* free, size_t* total) {
  const std::scoped_lock lock(TheState().mutex);
  *total = DeviceOf(device).card.bytes;
  *free = *total - DeviceOf(device).used;
}

void Properties(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  *properties = {
      .name = DeviceOf(device).name.c_str(), .description = Description(device), .type = GGML_BACKEND_DEVICE_TYPE_GPU};
  properties->caps = {.async = true,
                      .host_buffer = true,
                      .buffer_from_host_ptr = DeviceOf(device).card.is_unified,
                      .events = true,
                      .mmap_support = true};
  Memory(device, &properties->memory_free, &properties->memory_total);
}

bool Supports(ggml_backend_dev_t device, const ggml_tensor* node) {
  return CudaSupports(*node, DeviceOf(device).card.has_small_heads) &&
         ggml_backend_dev_supports_op(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), node);
}

void FreeEvent(ggml_backend_dev_t /*device*/, ggml_backend_event_t event) {
  delete static_cast<Moment*>(event->context);
  delete event;
}

void AwaitEvent(ggml_backend_dev_t /*device*/, ggml_backend_event_t event) {
  const std::scoped_lock lock(TheState().mutex);
  TheState().streams.WaitOnHost(*static_cast<Moment*>(event->context));
  ++TheState().counts.synchronisations;
}

ggml_backend_device_i Interface() {
  using Handle = ggml_backend_dev_t;
  return {.get_name = [](Handle device) { return DeviceOf(device).name.c_str(); },
          .get_description = Description,
          .get_memory = Memory,
          .get_type = [](Handle /*device*/) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
          .get_props = Properties,
          .init_backend = StartBackend,
          .get_buffer_type = [](Handle device) { return &DeviceOf(device).memory; },
          .get_host_buffer_type = [](Handle /*device*/) { return PinnedMemory(); },
          .buffer_from_host_ptr = [](Handle device, void* host, size_t bytes,
                                     size_t /*largest*/) { return Mapped(DeviceOf(device), host, bytes); },
          .supports_op = Supports,
          .supports_buft = [](Handle device,
                              ggml_backend_buffer_type_t memory) { return memory == &DeviceOf(device).memory; },
          .offload_op = [](Handle /*device*/, const ggml_tensor* node) { return CudaOffloads(*node); },
          .event_new = [](Handle device) { return new ggml_backend_event{device, new Moment()}; },
          .event_free = FreeEvent,
          .event_synchronize = AwaitEvent};
}

ggml_backend_reg_t Registry() {
  static ggml_backend_reg registry = {
      GGML_BACKEND_API_VERSION,
      {.get_name = [](ggml_backend_reg_t /*registry*/) { return "Simulated"; },
       .get_device_count = [](ggml_backend_reg_t /*registry*/) { return TheState().devices.size(); },
       .get_device = [](ggml_backend_reg_t /*registry*/, size_t index) { return &TheState().devices[index].device; }},
      nullptr};
  return &registry;
}

State* MakeState() {
  auto* state = new State();
  const char* given = std::getenv("KVSIFT_SIMULATED_GPUS");
  std::istringstream sizes(given != nullptr ? given : "4096");
  for (std::string mebibytes; std::getline(sizes, mebibytes, ',');) {
    Device& device = state->devices.emplace_back("Simulated" + std::to_string(state->devices.size()),
                                                 Card{std::stoull(mebibytes) << 20});
    device.device = {Interface(), Registry(), &device};
    device.memory = {DeviceMemory(), &device.device, nullptr};
  }
  return state;
}

}  // namespace

// Static models free their buffers as the process ends.
State& TheState() {
  static State* state = MakeState();
  return *state;
}

void Register() {
  if (ggml_backend_reg_by_name("Simulated") == nullptr) ggml_backend_register(Registry());
}

Counts TakeCounts() {
  State& state = TheState();
  const std::scoped_lock lock(state.mutex);
  Counts next;
  for (const Device& device : state.devices) next.peak_bytes = std::max(next.peak_bytes, device.used);
  return std::exchange(state.counts, next);
}

void SetCard(const Card& card) { TheState().devices[0].card = card; }

size_t UsedBytes() { return TheState().devices[0].used; }

}  // namespace kvsift::simulated

extern "C" ggml_backend_reg_t ggml_backend_init() {
  return kvsift::simulated::Registry();
}  // NOLINT(readability-identifier-naming)

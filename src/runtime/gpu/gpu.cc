#include "runtime/gpu/gpu.h"

#include "base/strings.h"
#include "cache/window/sliding_store.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "runtime/backend.h"
#include "runtime/gpu/gpu_layer.h"
#include "runtime/gpu/staging.h"

namespace kvsift {
namespace {

bool IsUnified(ggml_backend_dev_t device) {
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(device, &properties);
  return properties.type == GGML_BACKEND_DEVICE_TYPE_IGPU || properties.caps.buffer_from_host_ptr;
}

std::optional<size_t> FreeBeside(ggml_backend_dev_t device, double share_of_slack) {
  size_t free = 0;
  size_t total = 0;
  ggml_backend_dev_memory(device, &free, &total);
  if (total == 0) return std::nullopt;
  return SaturatingSub(free, static_cast<size_t>(share_of_slack * static_cast<double>(Gpu::Slack(total))));
}

std::string InBrackets(const std::string& cause) { return cause.empty() ? "" : Cat(" (", cause, ')'); }

}  // namespace

Gpu::Gpu(ggml_backend_buffer_type_t memory)
    : memory_(memory),
      backend_(ggml_backend_dev_init(device(), nullptr)),
      is_unified_(IsUnified(device())),
      scratch_(ggml_gallocr_new(memory)) {
  if (!backend_) throw Error(Cat("cannot start ", name(), InBrackets(TakeLoggedError()), "."));
}

Gpu::~Gpu() = default;

void Gpu::SetLimit(std::optional<size_t> limit, size_t work_bytes) {
  constexpr size_t kUnknown = size_t{1} << 40;
  const size_t free = SaturatingSub(FreeBeside(device(), 1).value_or(kUnknown), work_bytes);
  limit_ = std::min(limit.value_or(free), free);
}

// Another model or another program may have come since the limit was set.
size_t Gpu::Unused() const {
  return std::min(SaturatingSub(limit_, account_->bytes()), FreeBeside(device(), 0.5).value_or(limit_));
}

size_t Gpu::room() const {
  const std::scoped_lock lock(staging_mutex_);
  return Unused() + copies_.bytes() + (staging_ ? kSlots * staging_->slot_bytes() : 0);
}

PagePool::Lease Gpu::ChargeIfFree(size_t bytes) {
  const std::scoped_lock lock(charging_);
  return bytes <= Unused() ? PagePool::Charge(account_, bytes) : nullptr;
}

bool Gpu::DropIdleStaging() {
  const std::scoped_lock lock(staging_mutex_);
  if (staging_.use_count() != 1) return false;
  staging_ = nullptr;
  return true;
}

PagePool::Lease Gpu::Charge(size_t bytes, const std::shared_ptr<PagePool>& pool) {
  PagePool::Lease own;
  while ((own = ChargeIfFree(bytes)).use_count() == 0) {
    if (copies_.DropOne() || DropIdleStaging() || (pool && pool->MoveIdleDown())) continue;
    throw MemoryError(Cat("the cache needs more than the ", FormatBytes(account_->bytes() + Unused()),
                          " that it has on ", name(), ". Keep fewer entries, raise --kv-gpu-memory, or lower -ngl."));
  }
  return std::make_shared<std::pair<PagePool::Lease, PagePool::Lease>>(
      std::move(own), pool ? PagePool::Charge(pool, bytes, true) : nullptr);
}

std::shared_ptr<Staging> Gpu::StagingOf(size_t bytes) {
  std::unique_lock lock(staging_mutex_);
  if (staging_ && staging_->slot_bytes() == bytes) return staging_;
  staging_ = nullptr;
  lock.unlock();
  const auto staging = std::make_shared<Staging>(*this, bytes);
  lock.lock();
  return staging_ = staging;
}

void Gpu::RequireStorable(const PageLayout& page, bool narrows_keys) const {
  if (page.has_moves) throw InputError("this method or budget moves keys, which on a GPU needs -ctk f16 or f32.");
  if (page.has_residuals) throw InputError("this method adds to values, which on a GPU needs -ctv f16 or f32.");
  if (narrows_keys) throw InputError("this method narrows keys, which it cannot do on a GPU. Add -nkvo.");
  if (page.key_stride() != page.key_size || (IsQuantized(page.value_type) && page.value_stride() != page.value_size))
    throw InputError("a GPU can quantise only heads whose size is a multiple of 32. Use -ctk f16 -ctv f16.");
}

std::unique_ptr<LayerStore> Gpu::MakeLayer(LayerForm form, std::shared_ptr<PagePool> pool) {
  return MakeStore<GpuLayer>(std::move(form), pool, shared_from_this());
}

std::string Gpu::name() const { return DeviceName(device()); }

void Gpu::Trim() {
  const std::scoped_lock lock(mutex_);
  scratch_.reset(ggml_gallocr_new(memory_));
  pinned_ = nullptr;
  tensor_memory_.resize(std::min<size_t>(tensor_memory_.size(), 1));
}

void Gpu::FailForMemory() const {
  throw MemoryError(
      Cat(name(), " is out of memory", InBrackets(TakeLoggedError()), ". Lower --kv-gpu-memory, -ub or -ngl."));
}

void Gpu::FailToRun() const { throw Error(Cat(name(), " failed to run", InBrackets(TakeLoggedError()), ".")); }

}  // namespace kvsift

#include "platform/machine.h"

#include <mach/mach.h>
#include <malloc/malloc.h>

#include <algorithm>
#include <thread>

#include "base/arithmetic.h"
#include "kvsift/bytes.h"
#include "platform/cpu_features.h"
#include "platform/macos/sysctl.h"
#include "platform/mappings.h"
#include "platform/native.h"

namespace kvsift {
namespace {

task_vm_info_data_t OwnMemory() {
  task_vm_info_data_t info{};
  mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
  task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return info;
}

}  // namespace

size_t ResidentBytes() { return OwnMemory().resident_size; }

size_t AnonymousBytes() { return OwnMemory().internal; }

size_t PeakResidentBytes() { return OwnMemory().resident_size_peak; }

void ResetPeakResidentBytes() {}

// The system keeps little free. What it can take back without compressing anything is files' pages, and purgeable ones.
std::optional<size_t> AvailableRam(const std::string& /*root*/) {
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != KERN_SUCCESS)
    return std::nullopt;
  // Speculative pages count both as free and as files'.
  return (SaturatingSub(pages.free_count, pages.speculative_count) + pages.external_page_count +
          pages.purgeable_count) *
         vm_kernel_page_size;
}

// Its swap grows as it is needed, so no allocation is sure to fail.
std::optional<size_t> AvailableBytes(const std::string& /*root*/) { return std::nullopt; }

void TrimHeap() { malloc_zone_pressure_relief(nullptr, 0); }

void UseOneHeap() {}

std::optional<size_t> CpuQuota(const std::string& /*root*/) { return std::nullopt; }

// As in llama.cpp, the performance cores alone.
size_t UsableCores() {
  const int all = SystemValue<int>("hw.physicalcpu").value_or(static_cast<int>(std::thread::hardware_concurrency()));
  return std::max(1, SystemValue<int>("hw.perflevel0.physicalcpu").value_or(all));
}

bool HasArmDotProduct() { return SystemValue<int>("hw.optional.arm.FEAT_DotProd") == 1; }

bool HasArmMatrixProduct() { return SystemValue<int>("hw.optional.arm.FEAT_I8MM") == 1; }

bool AcquireTiles() { return false; }

Mappings MappingsOf(const std::vector<std::string>& /*paths*/) { return {}; }

void DropResidentPages(const Mappings& /*mappings*/) {}

// MADV_DONTNEED and MADV_FREE leave them resident until memory is short.
bool native::DiscardPages(void* /*address*/, size_t /*bytes*/) { return false; }

}  // namespace kvsift

#include "platform/cpu_features.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace kvsift {

#ifdef __aarch64__
bool HasArmDotProduct() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

bool HasArmMatrixProduct() {
  // Older kernels' headers lack it.
  constexpr unsigned long kI8mm = 1 << 13;
  return (getauxval(AT_HWCAP2) & kI8mm) != 0;
}
#endif

bool AcquireTiles() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  std::array<unsigned, 4> id{};
  return __get_cpuid_count(7, 0, id.data(), &id[1], &id[2], &id[3]) != 0 && (id[3] >> 22 & 1) != 0 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace kvsift

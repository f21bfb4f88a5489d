#include <array>
#include <cstdint>

namespace {

[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] std::array<uint8_t, 1 << 17> counters;

}  // namespace

/// GCC calls it in each basic block. The place is taken from a fixed point, so that a seed gives the same run.
extern "C" void __wrap___sanitizer_cov_trace_pc() {
  const auto place = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(&counters);
  ++counters[(place * 0x9E3779B97F4A7C15) >> 47];
}

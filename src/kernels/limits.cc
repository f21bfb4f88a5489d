#include "kernels/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/limits.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

template <size_t kCount>
HWY_INLINE float Total(const Vector (&sums)[kCount]) {
  float total = 0;
#pragma GCC unroll 16
  for (size_t v = 0; v < kCount; ++v) total += hn::ReduceSum(Floats(), sums[v]);
  return total;
}

float ReadMemoryImpl(std::span<const float> floats) {
  const Vector zero = hn::Zero(Floats());
  Vector sums[] = {zero, zero, zero, zero};
  for (size_t i = 0; i < floats.size(); i += 4 * kLanes) {
#pragma GCC unroll 4
    for (size_t v = 0; v < 4; ++v) sums[v] = hn::Add(sums[v], LoadFloats(&floats[i + v * kLanes]));
  }
  return Total(sums);
}

size_t SpinArithmeticImpl(size_t rounds) {
  // Enough to hide each one's latency on a CPU that starts two per cycle.
  constexpr size_t kChains = 12;
  Vector sums[kChains];
#pragma GCC unroll 16
  for (size_t v = 0; v < kChains; ++v) sums[v] = hn::Set(Floats(), static_cast<float>(v + rounds));
  const Vector half = hn::Set(Floats(), 0.5F);
  for (size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 16
    for (Vector& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
  float total = Total(sums);
  hwy::PreventElision(total);
  return rounds * kChains * kLanes * 2;
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(ReadMemoryImpl);
HWY_EXPORT(SpinArithmeticImpl);

float ReadMemory(std::span<const float> floats) { return HWY_DYNAMIC_DISPATCH(ReadMemoryImpl)(floats); }

size_t SpinArithmetic(size_t rounds) { return HWY_DYNAMIC_DISPATCH(SpinArithmeticImpl)(rounds); }

}  // namespace kvsift
#endif

// Per-target pieces that the kernels share. Highway includes this file once for each instruction set.
#if defined(KVSIFT_KERNELS_VECTOR_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_VECTOR_OPS_INL_H
#undef KVSIFT_KERNELS_VECTOR_OPS_INL_H
#else
#define KVSIFT_KERNELS_VECTOR_OPS_INL_H
#endif

#include <numbers>

#include "hwy/highway.h"
#include "kernels/page_layout.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kWidestVector>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr size_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vector LoadFloats(const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE Vector FloatsOf(hn::Vec<Halves> halves) {
  const Floats d;
  const Vector floats = hn::PromoteTo(d, halves);
  if constexpr (HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)) return floats;
  // Without an instruction for it, Highway makes large numbers of infinity and NaN, which would hide an overflow.
  return hn::IfThenElse(hn::Gt(hn::Abs(floats), hn::Set(d, 65504)), hn::NaN(d), floats);
}

HWY_INLINE Vector LoadFloats(const hwy::float16_t* from) { return FloatsOf(hn::LoadU(Halves(), from)); }

HWY_INLINE void StoreFloats(Vector values, float* to) { hn::StoreU(values, Floats(), to); }

HWY_INLINE void StoreFloats(Vector values, hwy::float16_t* to) {
  hn::StoreU(hn::DemoteTo(Halves(), values), Halves(), to);
}

/// 2^x for x up to 100, within 4e-6. Far below, the result is exactly 0, which keeps slow denormals out of the sums.
HWY_INLINE Vector Exp2(Vector x) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> bits;
  // Adding 1.5 * 2^23 rounds x to a whole number and leaves it, biased as an exponent, in the low bits.
  const Vector magic = hn::Set(d, 0x1.8p23F + 127);
  const Vector shifted = hn::Add(x, magic);
  const Vector fraction = hn::Sub(x, hn::Sub(shifted, magic));
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  constexpr float kSecond = kLn2 * kLn2 / 2;
  constexpr float kThird = kSecond * kLn2 / 3;
  constexpr float kFourth = kThird * kLn2 / 4;
  Vector series = hn::MulAdd(hn::Set(d, kFourth * kLn2 / 5), fraction, hn::Set(d, kFourth));
  series = hn::MulAdd(series, fraction, hn::Set(d, kThird));
  series = hn::MulAdd(series, fraction, hn::Set(d, kSecond));
  series = hn::MulAdd(series, fraction, hn::Set(d, kLn2));
  series = hn::MulAdd(series, fraction, hn::Set(d, 1));
  const Vector power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -64)), hn::Mul(series, power));
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

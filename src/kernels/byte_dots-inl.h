// Dot products of four bytes in each lane, for the CPUs that have an instruction for them.
#if defined(KVSIFT_KERNELS_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_BYTE_DOTS_INL_H
#undef KVSIFT_KERNELS_BYTE_DOTS_INL_H
#else
#define KVSIFT_KERNELS_BYTE_DOTS_INL_H
#endif

#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"
#include "platform/cpu_features.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

using Sums = hn::Vec<Integers>;

/// kLanewise is VNNI or Arm's dot product, and kMatrix is Arm's i8mm.
enum class Dots : uint8_t { kNone, kLanewise, kMatrix };

// Each is defined only where kMostDots allows it.
inline Sums AddDots(Sums codes, Sums factors, Sums sums);
inline Sums AddMatrixDots(Sums codes, Sums factors, Sums sums);
/// Of two words in each lane. Only on x86.
inline Sums AddWordDots(Sums codes, Sums factors, Sums sums);

// Highway has these only in targets that ask for much more, which Cascade Lake, Alder Lake and Apple's M1 lack. So they
// are found at run time, and written as assembly.
#if HWY_ARCH_ARM_A64 && (HWY_TARGET & HWY_ALL_NEON)

// It holds for the rest of the file, so it must allow whatever else the compiler may write.
#define KVSIFT_WIDE_ARM ".arch armv8.6-a+crypto+fp16+sve2\n"

inline constexpr Dots kMostDots = Dots::kMatrix;

inline Dots FindDots() {
  if (HasArmMatrixProduct()) return Dots::kMatrix;
  return HasArmDotProduct() ? Dots::kLanewise : Dots::kNone;
}

HWY_INLINE Sums AddDots(Sums codes, Sums factors, Sums sums) {
  asm(KVSIFT_WIDE_ARM "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(codes.raw), "w"(factors.raw));
  return sums;
}

/// Each holds two runs of eight bytes. The sums are [run of factors][run of codes].
HWY_INLINE Sums AddMatrixDots(Sums codes, Sums factors, Sums sums) {
  asm(KVSIFT_WIDE_ARM "smmla %0.4s, %2.16b, %1.16b" : "+w"(sums.raw) : "w"(codes.raw), "w"(factors.raw));
  return sums;
}

#elif HWY_TARGET == HWY_AVX3

inline constexpr Dots kMostDots = Dots::kLanewise;

inline Dots FindDots() { return __builtin_cpu_supports("avx512vnni") ? Dots::kLanewise : Dots::kNone; }

/// On x86 the codes are unsigned.
HWY_INLINE Sums AddDots(Sums codes, Sums factors, Sums sums) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(factors.raw));
  return sums;
}

HWY_INLINE Sums AddWordDots(Sums codes, Sums factors, Sums sums) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(factors.raw));
  return sums;
}

#elif HWY_TARGET == HWY_AVX2

inline constexpr Dots kMostDots = Dots::kLanewise;

inline Dots FindDots() { return __builtin_cpu_supports("avxvnni") ? Dots::kLanewise : Dots::kNone; }

HWY_INLINE Sums AddDots(Sums codes, Sums factors, Sums sums) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(codes.raw), "x"(factors.raw));
  return sums;
}

HWY_INLINE Sums AddWordDots(Sums codes, Sums factors, Sums sums) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(codes.raw), "x"(factors.raw));
  return sums;
}

#else

inline constexpr Dots kMostDots = Dots::kNone;

inline Dots FindDots() { return Dots::kNone; }

#endif

/// Sums of integers may be reordered, so GCC would make all of a loop's products first, and run out of registers.
HWY_INLINE Sums InRegister(Sums sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(sums.raw));
#endif
  return sums;
}

inline Dots CpuDots() {
  static const Dots dots = FindDots();
  return dots;
}

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

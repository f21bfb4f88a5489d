#include "kernels/rotate.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rotate.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

/// Whole turns are dropped in doubles: as a float, an angle of 40,000 radians is good to only 0.002.
void ReducedAngles(double frequency, std::span<const int32_t, kPageEntries> moves, float* angles) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const double turns_per_position = frequency / kTurn;
  for (size_t i = 0; i < kPageEntries; ++i) {
    const double turns = moves[i] * turns_per_position;
    angles[i] = static_cast<float>((turns - static_cast<int32_t>(turns)) * kTurn);
  }
}

template <typename Element>
void RotateKeysOf(const Rope& rope, std::span<const int32_t, kPageEntries> moves, std::byte* keys) {
  const size_t pairs = rope.frequencies.size();
  for (size_t pair = 0; pair < pairs; ++pair) {
    Element* first = reinterpret_cast<Element*>(keys) + (rope.pairs_are_halves ? pair : 2 * pair) * kPageEntries;
    Element* second = first + (rope.pairs_are_halves ? pairs : 1) * kPageEntries;
    float angles[kPageEntries];
    ReducedAngles(rope.frequencies[pair], moves, angles);
    for (size_t i = 0; i < kPageEntries; i += kLanes) {
      Vector sine;
      Vector cosine;
      hn::SinCos(Floats(), LoadFloats(angles + i), sine, cosine);
      const Vector x = LoadFloats(first + i);
      const Vector y = LoadFloats(second + i);
      StoreFloats(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), first + i);
      StoreFloats(hn::MulAdd(x, sine, hn::Mul(y, cosine)), second + i);
    }
  }
}

void RotateKeysImpl(CacheType type, const Rope& rope, std::span<const int32_t, kPageEntries> moves, std::byte* keys) {
  (type == CacheType::kF32 ? RotateKeysOf<float> : RotateKeysOf<hwy::float16_t>)(rope, moves, keys);
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(RotateKeysImpl);

void RotateKeys(const PageLayout& layout, const Rope& rope, std::span<const int32_t, kPageEntries> moves,
                std::byte* page) {
  HWY_DYNAMIC_DISPATCH(RotateKeysImpl)(layout.key_type, rope, moves, page + layout.keys_offset());
}

}  // namespace kvsift
#endif

#include "kernels/rotate.h"

#include <array>
#include <complex>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rotate.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

/// An angle per position, in 2^-32 of a turn. Whole turns then drop out of a product as integers wrap round; as a
/// float, an angle of 40,000 radians would be good to only 0.002.
struct Pace {
  uint32_t whole;
  float rest;

  explicit Pace(double frequency) {
    const double units = frequency * (0x1p31 / std::numbers::pi);
    const auto rounded = static_cast<int64_t>(units);
    whole = static_cast<uint32_t>(rounded);
    rest = static_cast<float>(units - static_cast<double>(rounded));
  }
};

/// The series that starts 1 - x^2 / (kPower + 1) / (kPower + 2), to six more terms.
template <int kPower>
HWY_INLINE Vector AlternatingSeries(Vector square) {
  constexpr auto kTerms = [] {
    std::array<float, 7> terms = {1};
    for (int i = 1; i < 7; ++i) terms[i] = -terms[i - 1] / static_cast<float>((kPower + 2 * i - 1) * (kPower + 2 * i));
    return terms;
  }();
  Vector sum = hn::Set(Floats(), kTerms.back());
#pragma GCC unroll 6
  for (int i = 5; i >= 0; --i) sum = hn::MulAdd(sum, square, hn::Set(Floats(), kTerms[i]));
  return sum;
}

/// From half the angle, which is small enough for a short series. A general SinCos takes three times as long.
HWY_INLINE void SineAndCosine(hn::Vec<Integers> moves, Pace pace, Vector& sine, Vector& cosine) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> wrapping;
  const auto product = hn::Mul(hn::BitCast(wrapping, moves), hn::Set(wrapping, pace.whole));
  const auto rest = hn::ConvertTo(Integers(), hn::Mul(hn::ConvertTo(d, moves), hn::Set(d, pace.rest)));
  const Vector units = hn::ConvertTo(d, hn::BitCast(Integers(), hn::Add(product, hn::BitCast(wrapping, rest))));
  const Vector half = hn::Mul(units, hn::Set(d, std::numbers::pi_v<float> * 0x1p-32F));
  const Vector square = hn::Mul(half, half);
  const Vector half_sine = hn::Mul(half, AlternatingSeries<1>(square));
  const Vector twice = hn::Add(half_sine, half_sine);
  sine = hn::Mul(twice, AlternatingSeries<0>(square));
  cosine = hn::NegMulAdd(twice, half_sine, hn::Set(d, 1));
}

template <typename Element>
void RotateKeysOf(const Rope& rope, PageMoves moves, std::byte* keys) {
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    Element* first = reinterpret_cast<Element*>(keys) + rope.first_channel(pair) * kPageEntries;
    Element* second = first + rope.channel_gap() * kPageEntries;
    const Pace pace(rope.frequencies[pair]);
    for (size_t i = 0; i < kPageEntries; i += kLanes) {
      Vector sine;
      Vector cosine;
      SineAndCosine(hn::LoadU(Integers(), &moves[i]), pace, sine, cosine);
      const Vector x = LoadFloats(first + i);
      const Vector y = LoadFloats(second + i);
      StoreFloats(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), first + i);
      StoreFloats(hn::MulAdd(x, sine, hn::Mul(y, cosine)), second + i);
    }
  }
}

void RotateKeysImpl(CacheType type, const Rope& rope, PageMoves moves, std::byte* keys) {
  (type == CacheType::kF32 ? RotateKeysOf<float> : RotateKeysOf<hwy::float16_t>)(rope, moves, keys);
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(RotateKeysImpl);

void RotateKeys(const Rope& rope, PageMoves moves, CacheType type, std::byte* keys) {
  HWY_DYNAMIC_DISPATCH(RotateKeysImpl)(type, rope, moves, keys);
}

void RotateKey(const Rope& rope, int32_t move, float* key) {
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    float& x = key[rope.first_channel(pair)];
    float& y = key[rope.first_channel(pair) + rope.channel_gap()];
    const auto turned = std::complex<double>(x, y) * std::polar(1.0, move * rope.frequencies[pair]);
    x = static_cast<float>(turned.real());
    y = static_cast<float>(turned.imag());
  }
}

}  // namespace kvsift
#endif

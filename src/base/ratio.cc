#include "base/ratio.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace kvsift {

size_t KeptCount(size_t count, double removed, Rounding rounding) {
  if (rounding == Rounding::kKvpress) return static_cast<size_t>(static_cast<double>(count) * (1 - removed));
  constexpr size_t kWhole = 1'000'000'000;
  const size_t billionths = count * (kWhole - static_cast<size_t>(std::llround(removed * kWhole)));
  const size_t kept = rounding == Rounding::kCeil ? DivideUp(billionths, kWhole) : billionths / kWhole;
  return std::min(count, std::max<size_t>(kept, 1));
}

}  // namespace kvsift

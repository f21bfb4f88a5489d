#include "methods/budgets/apportion.h"

#include <algorithm>
#include <cmath>

namespace kvsift {

void Apportion(std::span<const Ranking> heads, std::span<const double> wanted, const Cut& cut,
               std::span<size_t> counts) {
  if (cut.kvpress_ratio || cut.keep == kKeepAll) {
    std::ranges::transform(wanted, counts.begin(),
                           [](double count) { return static_cast<size_t>(std::nearbyint(count)); });
    return;
  }
  const auto total_at = [&](double scale) {
    size_t total = 0;
    for (size_t i = 0; i < heads.size(); ++i) {
      // A head that wants nothing still takes what the others have no use for.
      const double share =
          std::max({scale * std::max(wanted[i], 1e-3), static_cast<double>(heads[i].protected_count), 1.0});
      counts[i] = static_cast<size_t>(std::min(share, static_cast<double>(heads[i].head.size())));
      total += counts[i];
    }
    return total;
  };
  const size_t places = cut.keep * heads.size();
  double scale = 0;
  for (int bit = 40; bit > -40; --bit) {
    if (total_at(scale + std::ldexp(1, bit)) <= places) scale += std::ldexp(1, bit);
  }
  size_t left = SaturatingSub(places, total_at(scale));
  for (size_t i = 0; i < heads.size() && left > 0; ++i) {
    if (counts[i] == heads[i].head.size()) continue;
    ++counts[i];
    --left;
  }
}

}  // namespace kvsift

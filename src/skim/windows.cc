#include "skim/windows.h"

#include <algorithm>
#include <ranges>

namespace kvsift {

std::vector<SlotRange> CutIntoWindows(std::span<const size_t> starts, std::span<const uint64_t> ranks, size_t most) {
  const auto first_from = [&](size_t token) -> size_t {
    return std::ranges::lower_bound(starts, token) - starts.begin();
  };
  std::vector<SlotRange> windows;
  for (std::vector<SlotRange> uncut = {{0, ranks.size()}}; !uncut.empty();) {
    const SlotRange range = uncut.back();
    uncut.pop_back();
    if (starts[range.end] - starts[range.begin] <= most || range.size() == 1) {
      windows.push_back(range);
      continue;
    }
    const size_t first = std::clamp(first_from(starts[range.begin] + most / 3), range.begin + 1, range.end - 1);
    const size_t end = std::clamp(first_from(starts[range.end] - most / 3 + 1), first + 1, range.end);
    // Where a text repeats itself, the cut nearest the middle keeps the time from growing as a square.
    const size_t cut = std::ranges::max(std::views::iota(first, end), {}, [&](size_t index) {
      return std::pair(ranks[index], std::min(index - range.begin, range.end - index));
    });
    uncut.insert(uncut.end(), {{cut, range.end}, {range.begin, cut}});
  }
  return windows;
}

}  // namespace kvsift

#include "methods/selectors/segments.h"

#include <algorithm>

#include "methods/selectors/top.h"

namespace kvsift {
namespace {

class Segments final : public Selector {
 public:
  Segments(size_t length, bool rounds_each) : length_(length), rounds_each_(rounds_each) {}

  std::vector<uint32_t> Select(const Ranking& ranking, size_t count, const Cut& cut) const override {
    std::vector<Candidate> candidates = Candidates(ranking);
    const size_t places = SaturatingSub(count, ranking.protected_count);
    std::vector<Candidate> winners;
    for (size_t begin = 0, end = 0; begin < candidates.size(); begin = end) {
      const size_t first_slot = RoundDown(candidates[begin].slot, length_);
      while (end < candidates.size() && candidates[end].slot < first_slot + length_) ++end;
      size_t share = places * end / candidates.size() - winners.size();
      if (rounds_each_ && cut.ratio) {
        const size_t slots = std::min(length_, ranking.head.size() - first_slot);
        share =
            SaturatingSub(std::max<size_t>(1, KeptCount(slots, *cut.ratio, Rounding::kKvpress)), slots - (end - begin));
      }
      const auto best = MoveBestToFront(std::span(candidates).subspan(begin, end - begin), share);
      winners.insert(winners.end(), best.begin(), best.end());
    }
    return SlotsWithProtected(ranking, winners);
  }

 private:
  size_t length_;
  bool rounds_each_;
};

}  // namespace

std::shared_ptr<const Selector> MakeSegmentSelector(size_t length, bool rounds_each) {
  return std::make_shared<Segments>(length, rounds_each);
}

}  // namespace kvsift

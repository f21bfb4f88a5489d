#include <xxhash.h>

#include <array>

#include "methods/registry.h"

namespace kvsift {
namespace {

/// A token's draw is a hash, so it is the same on any thread and in any chunk.
class Random final : public Scorer {
 public:
  explicit Random(size_t seed) : seed_(seed) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    for (size_t slot = 0; slot < head.size(); ++slot) {
      const std::array<uint64_t, 3> entry = {head.layer(), head.head(), head.source(slot)};
      scores[slot] = static_cast<float>(XXH3_64bits_withSeed(entry.data(), sizeof entry, seed_) >> 40) * 0x1p-24F;
    }
  }

 private:
  size_t seed_;
};

Method Make(Arguments& arguments) {
  return {.scorer = std::make_shared<Random>(arguments.Count({"seed", "Another seed keeps other entries.", 0}))};
}

}  // namespace

MethodSpec RandomSpec() { return {"random", "Keeps random entries; a baseline.", "", Make}; }

}  // namespace kvsift

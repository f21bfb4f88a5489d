#include "methods/algebra.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class Random final : public Scorer {
 public:
  explicit Random(size_t seed) : seed_(seed) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    for (size_t slot = 0; slot < head.size(); ++slot) scores[slot] = UniformDraw(head, slot, seed_);
  }

 private:
  size_t seed_;
};

Method MakeRandom(Arguments& arguments) {
  return {.scorer = std::make_shared<Random>(arguments.Count({"seed", "Another seed keeps other entries.", 0}))};
}

}  // namespace

MethodSpec RandomSpec() { return {"Random", "Keeps random entries; a baseline.", "", MakeRandom}; }

}  // namespace kvsift

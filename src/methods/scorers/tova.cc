#include "methods/registry.h"

namespace kvsift {
namespace {

class LastQuery final : public Scorer {
 public:
  void Score(const HeadView& head, std::span<float> scores) const override {
    head.RecentAttention({.tokens = 1}, scores);
  }
};

Method MakeTova(Arguments& /*arguments*/) {
  return {.scorer = Needing<LastQuery>({.queries = 1}), .sharing = Sharing::kLayer, .protection = {.recent = 1}};
}

}  // namespace

MethodSpec TovaSpec() {
  return {"TOVA", "Keeps what the last query attends to, in all of a layer's heads.", "2401.06104", MakeTova};
}

}  // namespace kvsift

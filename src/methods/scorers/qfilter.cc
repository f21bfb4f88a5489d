#include <utility>

#include "methods/files/side_file.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

class Projection final : public Scorer {
 public:
  explicit Projection(PerHead<std::vector<float>> filters) : filters_(std::move(filters)) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    head.ProjectKeys(filters_[head.layer()][head.head()], scores);
  }

 private:
  PerHead<std::vector<float>> filters_;
};

Method MakeQFilter(Arguments& arguments) {
  const std::string path = arguments.SideFilePath("What `kvsift calibrate` wrote, or the authors' safetensors.");
  Method method;
  method.scorer =
      Needing<Projection>({.first_scores = true}, arguments.model() == nullptr ? PerHead<std::vector<float>>()
                                                                               : LoadFilters(path, *arguments.model()));
  method.protection.layers = arguments.SkipLayers({});
  method.protection.sinks = arguments.Sinks(0);
  method.protection.recent = arguments.Recent(0);
  return method;
}

}  // namespace

MethodSpec QFilterSpec() {
  return {"QFilter", "Keeps the keys that point the way the head's queries usually do.", "2503.02812", MakeQFilter,
          ".json"};
}

}  // namespace kvsift

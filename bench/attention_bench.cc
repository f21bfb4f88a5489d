// Times attention alone for several shapes of heads, on each instruction set that the CPU has.
#include <benchmark/benchmark.h>

#include "base/strings.h"
#include "eval/speed/attention_rig.h"
#include "kernels/targets.h"
#include "platform/machine.h"
#include "runtime/thread_team.h"

namespace kvsift {
namespace {

void Attention(benchmark::State& state, const RigOptions& options, int64_t target) {
  UseKernelTarget(target);
  ThreadTeam team(UsableCores());
  AttentionRig rig(options, team.size(), [&](size_t count, const auto& job) { team.For(count, job); });
  for ([[maybe_unused]] const auto step : state) rig.Run();
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["entries"] = {static_cast<double>(rig.entries()), kRate};
  state.counters["bytes"] = {static_cast<double>(rig.bytes()), kRate};
  state.counters["flops"] = {static_cast<double>(rig.operations()), kRate};
}

void Register(const RigOptions& options) {
  const LayerShape& layer = options.layer;
  for (const int64_t target : KernelTargets()) {
    const std::string name = Cat(hwy::TargetName(target), "/tokens:", options.tokens, '/', layer.kv_heads, 'x',
                                 layer.group, 'x', layer.key_size, '/', CacheTypeName(options.type),
                                 options.is_ragged ? "/ragged" : "", options.is_moved ? "/moved" : "");
    benchmark::RegisterBenchmark(name, Attention, options, target)->UseRealTime()->Unit(benchmark::kMillisecond);
  }
}

void RegisterAll() {
  const std::vector<LayerShape> layers = {
      {8, 4, 64, 64, 0.125F}, {1, 4, 64, 64, 0.125F}, {8, 1, 128, 128, 0.09F}, {2, 7, 128, 128, 0.09F}};
  for (const size_t tokens : {2, 3, 4, 8, 16}) {
    for (const CacheType type : {CacheType::kF16, CacheType::kQ8}) Register({layers[0], type, tokens});
  }
  for (const size_t tokens : {1, 256}) {
    for (const LayerShape& layer : layers) {
      for (const CacheType type : {CacheType::kF16, CacheType::kQ8, CacheType::kQ4}) Register({layer, type, tokens});
    }
    Register({.layer = layers[0], .tokens = tokens, .is_ragged = true});
    Register({.layer = layers[0], .type = CacheType::kQ8, .tokens = tokens, .is_moved = true});
  }
}

}  // namespace
}  // namespace kvsift

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  kvsift::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}

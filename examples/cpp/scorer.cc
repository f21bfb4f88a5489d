// Registers a method that keeps the entries with the longest values, and uses it inside a built-in wrapper.
#include <kvsift/kvsift.h>

#include <cmath>
#include <iostream>
#include <numeric>

namespace {

std::vector<float> ValueNorms(const kvsift::HeadData& head) {
  const double decay = head.parameters.at("decay");
  std::vector<float> scores(head.size());
  for (size_t entry = 0; entry < head.size(); ++entry) {
    const float* value = &head.values[entry * head.value_size];
    const double norm = std::sqrt(std::inner_product(value, value + head.value_size, value, 0.0));
    const auto age = static_cast<double>(head.tokens_seen) - head.tokens[entry];
    scores[entry] = static_cast<float>(norm * std::exp(-decay * age));
  }
  return scores;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: scorer MODEL.gguf TEXT.txt\n";
    return 2;
  }
  kvsift::RegisterScorer(
      {.name = "vnorm", .score = ValueNorms, .reads_values = true, .parameters = {{"decay", 0}}, .sinks = 4});
  kvsift::Session session(kvsift::Model(argv[1]), {.method = "adakv(vnorm(decay=0.001))", .budget = 100});
  session.ReadText(kvsift::ReadTextFile(argv[2]));
  const kvsift::CacheStats cache = session.stats();
  std::cout << cache.method << " kept " << cache.entries_mean << " of " << cache.tokens_seen << " tokens per head\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

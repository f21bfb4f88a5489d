// The expected values are ggml's own reading of the rows.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "cache/loose_head.h"
#include "kernels/entries.h"
#include "kernels/rows.h"
#include "runtime/cache_types.h"

namespace kvsift {
namespace {

/// In the model's own channels, so after a plain Hadamard product if it is quantised.
std::vector<float> ByGgml(CacheType type, const std::byte* row, size_t channels) {
  std::vector<float> stored(channels);
  if (type == CacheType::kF32) {
    std::memcpy(stored.data(), row, channels * sizeof(float));
  } else {
    ggml_get_type_traits(TypeOf(type))->to_float(row, stored.data(), static_cast<int64_t>(channels));
  }
  if (!IsQuantized(type)) return stored;
  const size_t size = size_t{1} << std::countr_zero(channels);
  std::vector<float> turned(channels);
  for (size_t to = 0; to < channels; ++to) {
    for (size_t from = 0; from < size; ++from) {
      const float sign = std::popcount(to % size & from) % 2 == 0 ? 1 : -1;
      turned[to] += sign * stored[to / size * size + from] / std::sqrt(static_cast<float>(size));
    }
  }
  return turned;
}

RC_GTEST_PROP(Rows, AreGgmlsAndComeBackWithTheSameBits, (uint32_t seed)) {
  const auto channels_for = [](CacheType type) {
    return IsQuantized(type) ? *rc::gen::element<size_t>(32, 64, 96, 128)
                             : *rc::gen::element<size_t>(6, 32, 40, 72, 128);
  };
  PageLayout layout{*rc::gen::elementOf(kCacheTypes), *rc::gen::elementOf(kCacheTypes)};
  layout.key_size = channels_for(layout.key_type);
  layout.value_size = channels_for(layout.value_type);
  const size_t first = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, 40));
  const size_t count = *rc::gen::resize(100, rc::gen::inRange<size_t>(1, 100));
  const LooseHead pages(layout, first + count, nullptr);
  std::mt19937 random(seed);
  std::vector<float> row(kMaxHeadSize);
  for (size_t slot = first; slot < first + count; ++slot) {
    std::ranges::generate(row, [&] { return std::normal_distribution<float>()(random); });
    WriteKey(pages.head(), slot, row.data());
    WriteValue(pages.head(), slot, &row[200]);
  }
  std::vector<std::byte> keys(count * ggml_row_size(TypeOf(layout.key_type), static_cast<int64_t>(layout.key_size)));
  std::vector<std::byte> values(count *
                                ggml_row_size(TypeOf(layout.value_type), static_cast<int64_t>(layout.value_size)));
  PagesToRows(pages.head(), first, count, {keys.data(), values.data()});
  for (size_t index = 0; index < count; ++index) {
    ReadKey(pages.head(), first + index, row.data());
    RC_ASSERT(testing::Value(ByGgml(layout.key_type, &keys[index * keys.size() / count], layout.key_size),
                             testing::Pointwise(testing::FloatNear(1e-4F), std::span(row).first(layout.key_size))));
    ReadValue(pages.head(), first + index, row.data());
    RC_ASSERT(testing::Value(ByGgml(layout.value_type, &values[index * values.size() / count], layout.value_size),
                             testing::Pointwise(testing::FloatNear(1e-4F), std::span(row).first(layout.value_size))));
  }
  const LooseHead back(layout, first + count, nullptr);
  RowsToPages({keys.data(), values.data()}, count, back.head(), first);
  RC_ASSERT(std::memcmp(back.head().page(0), pages.head().page(0), pages.head().bytes()) == 0);
}

}  // namespace
}  // namespace kvsift

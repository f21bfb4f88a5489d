#include <numeric>

#include "ggml.h"
#include "kernels/gather.h"
#include "kernels/rotate.h"
#include "support/test_head.h"

namespace kvsift {
namespace {

using QuantizedPages = OnTarget;
INSTANTIATE_TEST_SUITE_P(EachTarget, QuantizedPages, testing::ValuesIn(KernelTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

double SquaredDistance(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b[i], 2);
  return sum;
}

double GgmlError(CacheType type, const std::vector<float>& row) {
  const ggml_type_traits& traits = *ggml_get_type_traits(type == kQ8 ? GGML_TYPE_Q8_0 : GGML_TYPE_Q4_0);
  std::vector<float> blocks(row.size());
  std::vector<float> rounded(row.size());
  traits.from_float_ref(row.data(), blocks.data(), std::ssize(row));
  traits.to_float(blocks.data(), rounded.data(), std::ssize(row));
  return SquaredDistance(row, rounded);
}

/// The squared error of keys and values over that of ggml's own blocks, which are not rotated.
double ErrorOverGgmls(CacheType type, size_t size, float outlier) {
  std::mt19937 random(1);
  const TestHead head({type, type, size, size}, 300, random);
  double ours = 0;
  double theirs = 0;
  std::vector<float> row(size);
  std::vector<float> read(size);
  for (size_t slot = 0; slot < head.paged.size; ++slot) {
    std::ranges::generate(row, [&] { return std::normal_distribution<float>()(random); });
    row[5] += outlier;
    WriteKey(head.paged, slot, row.data());
    WriteValue(head.paged, slot, row.data());
    for (const auto reader : {ReadKey, ReadValue}) {
      reader(head.paged, slot, read.data());
      ours += SquaredDistance(row, read);
      theirs += GgmlError(type, row);
    }
  }
  return ours / theirs;
}

TEST_P(QuantizedPages, RoundAsWellAsGgmlAndBetterWithAnOutlierChannel) {
  for (const CacheType type : {kQ8, kQ4}) {
    for (const size_t size : {32, 64, 96, 128, 256}) {
      EXPECT_LT(ErrorOverGgmls(type, size, 0), 1.05) << CacheTypeName(type) << ", size " << size;
      EXPECT_LT(ErrorOverGgmls(type, size, 15), 0.5) << CacheTypeName(type) << ", size " << size;
    }
  }
}

TEST(QuantizedPage, TakesTheBytesOfGgmlsBlocksAndATag) {
  EXPECT_EQ((PageLayout{kQ8, kQ4, 128, 64}.bytes()),
            kPageEntries * (8 + ggml_row_size(GGML_TYPE_Q8_0, 128) + ggml_row_size(GGML_TYPE_Q4_0, 64)));
}

TEST_P(QuantizedPages, ZerosStayZerosAndWhatIsNotFiniteShows) {
  std::mt19937 random(2);
  for (const CacheType type : {kQ8, kQ4}) {
    const TestHead head({type, type, 64, 64}, 1, random);
    for (const float odd : {0.0F, 1e-38F, NAN, INFINITY, 1e30F}) {
      std::vector<float> row(64);
      row[9] = odd;
      WriteKey(head.paged, 0, row.data());
      ReadKey(head.paged, 0, row.data());
      EXPECT_TRUE(odd < 1 ? row == std::vector<float>(64) : !std::isfinite(row[9])) << odd;
    }
  }
}

TEST(GatherEntries, CopiesEveryTypeBitForBitAndInPlace) {
  std::mt19937 random(5);
  const Rope rope{{1}};
  for (size_t trial = 0; trial < 200; ++trial) {
    const auto any_type = [&] { return static_cast<CacheType>(random() % 4); };
    const CacheType value_type = any_type();
    const bool has_residuals = IsQuantized(value_type) && trial % 2 == 0;
    TestHead head({any_type(), value_type, 2 + random() % 100, 1 + random() % 100, true, has_residuals},
                  1 + random() % 200, random);
    head.paged.rope = &rope;
    std::vector<uint32_t> kept;
    const size_t rarity = 2 + random() % 40;
    for (uint32_t slot = 0; slot < head.paged.size; ++slot) {
      head.paged.tag(slot).source = slot;
      head.paged.move(slot) = static_cast<int32_t>(slot);
      if (random() % rarity != 0) kept.push_back(slot);
    }
    head.ReadBack();
    const Grid keys = head.keys;
    const Grid values = head.values;
    size_t first = 0;
    while (first < kept.size() && kept[first] == first) ++first;
    GatherEntries(head.paged, kept, first, head.paged);
    head.ReadBack();
    for (size_t slot = 0; slot < kept.size(); ++slot) {
      ASSERT_EQ(head.paged.tag(slot).source, kept[slot]);
      ASSERT_EQ(head.keys[slot], keys[kept[slot]]) << "trial " << trial;
      ASSERT_EQ(head.values[slot], values[kept[slot]]) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace kvsift

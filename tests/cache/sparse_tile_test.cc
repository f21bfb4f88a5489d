#include "cache/sparse/sparse_tile.h"

#include "support/test_head.h"

namespace kvsift {
namespace {

constexpr size_t kSparseChannels = 32;

/// The first page's first entry, and then each full page's mean.
TestHead MeansOf(const TestHead& head, std::mt19937& random) {
  TestHead means(head.paged.layout, head.paged.size / kPageEntries, random);
  const auto mean = [](const Grid& rows, size_t page) {
    std::vector<float> sum(kSparseChannels);
    for (size_t i = 0; i < kPageEntries * kSparseChannels; ++i)
      sum[i % kSparseChannels] += rows[page * kPageEntries + i / kSparseChannels][i % kSparseChannels] / kPageEntries;
    return page == 0 ? rows[0] : sum;
  };
  for (size_t page = 0; page < means.paged.size; ++page) {
    WriteKey(means.paged, page, mean(head.keys, page).data());
    WriteValue(means.paged, page, mean(head.values, page).data());
  }
  means.ReadBack();
  return means;
}

TEST(SparseTile, APageThatDrawsLittleCountsAsThirtyTwoOfItsMean) {
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 12; ++trial) {
    TestHead head({kF16, kF16, kSparseChannels, kSparseChannels}, 700 + random() % 2000, random);
    const size_t tokens = 1 + random() % 30;
    const size_t pages = (head.paged.size - tokens) / kPageEntries;
    std::vector<float> queries = RandomFloats(tokens * 2 * kSparseChannels, random);
    for (size_t row = 0; row < tokens * 2; ++row) queries[row * kSparseChannels] = 5;
    // Two pages lie the way that every query points, and draw nearly all the attention.
    const std::array<size_t, 2> wanted = {1 + random() % pages, 1 + random() % pages};
    for (size_t slot = 0; slot < head.paged.size; ++slot) {
      if (std::ranges::count(wanted, slot / kPageEntries) > 0) head.keys[slot][0] = 4;
      WriteKey(head.paged, slot, head.keys[slot].data());
    }
    head.ReadBack();
    const TestHead means = MeansOf(head, random);
    const AttendJob job = head.Job(queries, tokens, 2, 0.2F);
    std::vector<float> scratch(SparseScratchFloats(head.paged, means.paged), NAN);
    std::vector<float> states(job.rows() * StateStride(head.paged.layout), NAN);
    AttendSparsely(job, means.paged, 0.05F, scratch.data(), states.data());
    EXPECT_GT(OutputError(head, job, states, 1), 1e-3);
    for (size_t slot = kPageEntries; slot < (pages - kNearPages) * kPageEntries; ++slot) {
      if (std::ranges::count(wanted, slot / kPageEntries) > 0) continue;
      head.keys[slot] = means.keys[slot / kPageEntries];
      head.values[slot] = means.values[slot / kPageEntries];
    }
    EXPECT_LT(OutputError(head, job, states, 1), 2e-5) << "trial " << trial;
  }
}

}  // namespace
}  // namespace kvsift

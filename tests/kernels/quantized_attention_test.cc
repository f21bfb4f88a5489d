#include <bit>
#include <iostream>

#include "kernels/rotate.h"
#include "support/test_head.h"

namespace kvsift {
namespace {

using QuantizedAttention = OnTarget;
INSTANTIATE_TEST_SUITE_P(EachTarget, QuantizedAttention, testing::ValuesIn(KernelTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

/// The Hadamard rotation as a plain product, over runs of the largest power of two that divides the length.
std::vector<double> Spread(const std::vector<double>& row) {
  const size_t run = size_t{1} << std::countr_zero(row.size());
  std::vector<double> spread(row.size());
  for (size_t i = 0; i < row.size(); ++i) {
    for (size_t j = 0; j < run; ++j)
      spread[i] += (std::popcount(i % run & j) % 2 == 0 ? 1 : -1) * row[i / run * run + j] / std::sqrt(run);
  }
  return spread;
}

/// Random queries, and the same as quantised keys meet them: padded, rotated, and each block of 32 rounded to 32,000 or
/// 127 steps either way.
struct RoundedPair {
  RoundedPair(size_t count, const PageLayout& layout, std::mt19937& random) {
    while (given.size() < count * layout.key_size) {
      const std::vector<float> query = RandomFloats(layout.key_size, random);
      std::vector<double> row(query.begin(), query.end());
      row.resize(layout.key_stride());
      if (IsQuantized(layout.key_type) && !Round(row, layout.key_type == kQ8 ? 32000 : 127)) continue;
      given.insert(given.end(), query.begin(), query.end());
      rounded.insert(rounded.end(), row.begin(), row.end());
    }
  }

  /// False for a tie, which floats may break either way.
  static bool Round(std::vector<double>& row, double levels) {
    row = Spread(row);
    for (size_t block = 0; block < row.size(); block += 32) {
      double step = 0;
      for (size_t c = block; c < block + 32; ++c) step = std::max(step, std::abs(row[c]) / levels);
      for (size_t c = block; c < block + 32; ++c) {
        const double level = std::round(row[c] / step);
        if (std::abs(row[c] / step - level) > 0.5 - 3e-7 * levels) return false;
        row[c] = level * step;
      }
    }
    row = Spread(row);
    return true;
  }

  std::vector<float> given;
  std::vector<float> rounded;
};

TEST_P(QuantizedAttention, MatchesTheFloatsThatThePagesHold) {
  // For tests/arm, which checks that each CPU takes its own instructions.
  std::cout << "on " << KernelTarget() << '\n';
  std::mt19937 random(3);
  for (const auto& [keys, values] :
       {std::pair(kQ8, kQ8), {kQ4, kQ4}, {kQ8, kQ4}, {kF16, kQ8}, {kQ4, kF32}, {kQ8, kF16}}) {
    for (const size_t size : {24, 64, 80, 128}) {
      TestHead head({keys, values, size, size + 8}, 260 + random() % 32, random);
      const PagedHead pages = head.paged;
      // The reference takes the keys with their padding, where rounding has left a little.
      head.paged.layout.key_size = pages.layout.key_stride();
      for (std::vector<float>& key : head.keys) key.resize(pages.layout.key_stride());
      head.ReadBack();
      for (size_t group = 1; group <= 13; ++group) {
        const size_t tokens = group < 13 ? 1 : 7;
        const size_t part = group % 2 == 0 ? 1024 : 96;
        const RoundedPair queries(tokens * group, pages.layout, random);
        const AttendJob expected = head.Job(queries.rounded, tokens, group, 0.125F);
        AttendJob job = expected;
        job.head = pages;
        job.queries = {queries.given.data(), group * size, size};
        EXPECT_LT(OutputError(head, expected, AttendInParts(job, part), DivideUp(pages.size, part)), 2e-5)
            << static_cast<int>(keys) << ' ' << static_cast<int>(values) << ", size " << size << ", group " << group;
      }
    }
  }
}

TEST_P(QuantizedAttention, TheLargestCodesTimesTheLargestQueriesDoNotOverflow) {
  std::mt19937 random(5);
  for (const CacheType type : {kQ8, kQ4}) {
    TestHead head({type, kF32, 32, 32}, 2, random);
    // One channel is spread evenly over the block, so every code and level is at its end.
    std::vector<float> axis(32);
    for (const size_t slot : {0, 1}) {
      axis[0] = slot == 0 ? 1 : -1;
      WriteKey(head.paged, slot, axis.data());
    }
    head.ReadBack();
    for (const float length : {1.0F, -1.0F}) {
      axis[0] = length;
      EXPECT_LT(AttentionError(head, head.Job(axis, 1, 1, 1), 32), 2e-5) << static_cast<int>(type);
    }
  }
}

TEST_P(QuantizedAttention, AQueryThatIsNotFiniteShowsInTheOutput) {
  std::mt19937 random(7);
  for (const CacheType type : {kQ8, kQ4}) {
    const TestHead head({type, type, 64, 64}, 45, random);
    for (const float odd : {NAN, INFINITY}) {
      std::vector<float> query = RandomFloats(64, random);
      query[50] = odd;
      const AttendJob job = head.Job(query, 1, 1, 0.125F);
      std::vector<float> output(64);
      FinishAttention(job, AttendInParts(job, 64).data(), 1, {output.data(), 64, 64});
      EXPECT_FALSE(std::isfinite(output[0])) << static_cast<int>(type) << ' ' << odd;
    }
  }
}

TEST_P(QuantizedAttention, AValueThatIsNotFiniteShowsInTheOutput) {
  std::mt19937 random(8);
  for (const CacheType type : {kQ8, kQ4}) {
    const TestHead head({type, type, 64, 64}, 45, random);
    for (const float odd : {NAN, INFINITY, 1e30F}) {
      std::vector<float> value = RandomFloats(64, random);
      value[50] = odd;
      WriteValue(head.paged, 40, value.data());
      const std::vector<float> query = RandomFloats(64, random);
      const AttendJob job = head.Job(query, 1, 1, 0.125F);
      FinishAttention(job, AttendInParts(job, 64).data(), 1, {value.data(), 64, 64});
      EXPECT_FALSE(std::isfinite(value[0])) << static_cast<int>(type) << ' ' << odd;
    }
  }
}

TEST_P(QuantizedAttention, MovedKeysAttendAndWeighAsRotatedOnesDo) {
  std::mt19937 random(4);
  for (const auto& [type, size] : {std::pair<CacheType, size_t>(kQ8, 48), {kQ4, 48}, {kQ8, 64}, {kQ4, 64}}) {
    const Rope rope{{1, 0.3, 0.02, 0.0001}, type == kQ8};
    TestHead head({type, type, size, size, true}, 333, random);
    head.paged.rope = &rope;
    // Some pages stay where they are. Only those round the queries, so they get some that are round already.
    const bool all_move = size == 48;
    for (size_t slot = 0; slot < 333; ++slot)
      head.paged.move(slot) = slot / 64 == 1 && !all_move ? 0 : static_cast<int32_t>(random() % 200'000) - 100'000;
    head.ReadBack();
    for (const size_t tokens : {1, 20}) {
      const RoundedPair queries(tokens * 3, head.paged.layout, random);
      const AttendJob job = head.Job(all_move ? queries.given : queries.rounded, tokens, 3, 0.125F);
      EXPECT_LT(AttentionError(head, job, 1024), 2e-5);
      std::vector<float> scratch(MassScratchFloats(head.paged.layout, 333), NAN);
      std::vector<float> states(job.rows() * StateStride(head.paged.layout), NAN);
      std::vector<float> mass(333);
      AttendWithMass(job, nullptr, scratch.data(), states.data(), mass.data());
      EXPECT_LT(OutputError(head, job, states, 1), 2e-5);
    }
  }
}

}  // namespace
}  // namespace kvsift

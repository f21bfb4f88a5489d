#include <gmock/gmock.h>

#include <array>
#include <complex>
#include <numeric>

#include "kernels/key_pages.h"
#include "kernels/matrix.h"
#include "kernels/rotate.h"
#include "support/test_head.h"

namespace kvsift {
namespace {

using Kernels = OnTarget;
INSTANTIATE_TEST_SUITE_P(EachTarget, Kernels, testing::ValuesIn(KernelTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(Kernels, AttentionMatchesTheReferenceForEveryHeadSizeAndGroup) {
  std::mt19937 random(1);
  for (const size_t size : {64, 80, 96, 128, 256}) {
    for (const CacheType type : {kF16, kF32}) {
      const TestHead head({type, type, size, size}, 261, random);
      for (size_t group = 1; group <= 8; ++group) {
        for (const size_t tokens : {1, 11}) {
          const std::vector<float> queries = RandomFloats(tokens * group * size, random);
          EXPECT_LT(AttentionError(head, head.Job(queries, tokens, group, 0.125F), 1024), 2e-5)
              << "size " << size << ", group " << group << ", tokens " << tokens << ", f32 " << (type == kF32);
        }
      }
    }
  }
}

TEST_P(Kernels, AttentionMatchesTheReferenceAtEveryLengthAndSplit) {
  std::mt19937 random(2);
  for (size_t length = 1; length < 600; length += length < 70 ? 1 : 37) {
    for (const PageLayout layout : {PageLayout{kF16, kF32, 25, 40}, {kF16, kF16, 32, 24}}) {
      const TestHead head(layout, length, random);
      const size_t tokens = std::min<size_t>(length, 48);
      const std::vector<float> queries = RandomFloats(tokens * 2 * layout.key_size, random);
      for (const size_t part_entries : {32, 288})
        EXPECT_LT(AttentionError(head, head.Job(queries, tokens, 2, 0.2F), part_entries), 2e-5) << "length " << length;
    }
  }
}

TEST_P(Kernels, AttentionFollowsEveryMixOfAModelsRules) {
  std::mt19937 random(11);
  const std::array slopes = {0.5F, 0.01F};
  const std::array sinks = {3.0F, -1.0F};
  for (unsigned mix = 0; mix < 128; ++mix) {
    const bool is_chunked = (mix & 65) == 65;
    const TestHead head({kF16, kF16, 32, 32}, 48 + random() % 500, random);
    for (size_t slot = 0; slot < head.paged.size; ++slot)
      head.paged.tag(slot).position = static_cast<int32_t>(is_chunked ? slot + 7 : slot * 3 / 2);
    const size_t tokens = mix & 32 ? 48 : 1;
    const std::vector<float> queries = RandomFloats(tokens * 2 * 32, random);
    AttendJob job = head.Job(queries, tokens, 2, 0.2F);
    job.rules = {mix & 1 ? 1 + random() % 300 : 0, mix & 2 ? 1.5F : 0, mix & 4 ? slopes.data() : nullptr,
                 mix & 8 ? sinks.data() : nullptr, is_chunked,         (mix & 16) != 0};
    for (const size_t part_entries : {32, 1024})
      EXPECT_LT(AttentionError(head, job, part_entries), 2e-5) << "mix " << mix;
    std::vector<double> expected(head.paged.size);
    for (size_t row = 0; row < job.rows(); ++row)
      std::ranges::transform(head.Weights(job, row), expected, expected.begin(), std::plus());
    std::vector<float> scratch(MassScratchFloats(head.paged.layout, head.paged.size), NAN);
    std::vector<float> mass(head.paged.size);
    AttendWithMass(job, nullptr, scratch.data(), nullptr, mass.data());
    EXPECT_LT(LargestDifference(mass.data(), expected), 1e-4) << "mix " << mix;
  }
}

TEST_P(Kernels, HugeLogitsDoNotOverflow) {
  std::mt19937 random(3);
  const TestHead head({kF16, kF16, 64, 64}, 700, random);
  const std::vector<float> queries = RandomFloats(size_t{4} * 64, random);
  EXPECT_LT(AttentionError(head, head.Job(queries, 1, 4, 1e5F), 256), 1e-5);
}

TEST_P(Kernels, AnOverflowedEntryShowsInTheOutput) {
  std::mt19937 random(12);
  const std::vector<float> huge(32, 1e6F);
  for (const auto write : {WriteKey, WriteValue}) {
    const TestHead head({kF16, kF16, 32, 32}, 100, random);
    write(head.paged, 5, huge.data());
    const std::vector<float> queries = RandomFloats(size_t{40} * 32, random);
    const AttendJob job = head.Job(queries, 40, 1, 0.2F);
    std::vector<float> output(queries.size());
    FinishAttention(job, AttendInParts(job, 128).data(), 1, {output.data(), 32, 32});
    EXPECT_THAT(output, testing::Each(testing::Truly([](float value) { return !std::isfinite(value); })));
  }
}

TEST_P(Kernels, TheMaximumIsOverEachRowsWeights) {
  std::mt19937 random(8);
  const TestHead head({kF16, kF16, 64, 64}, 300, random);
  const std::vector<float> queries = RandomFloats(size_t{50} * 3 * 64, random);
  const AttendJob job = head.Job(queries, 50, 3, 0.125F);
  std::vector<double> expected(300, 0.01);
  for (size_t row = 0; row < job.rows(); ++row) {
    const std::vector<double> weights = head.Weights(job, row);
    for (size_t j = 0; j < weights.size(); ++j) expected[j] = std::max(expected[j], weights[j]);
  }
  std::vector<float> scratch(MassScratchFloats(head.paged.layout, 300), NAN);
  std::vector<float> highest(300, 0.01F);
  AttendWithMass(job, nullptr, scratch.data(), nullptr, highest.data(), Tally::kMaximum);
  EXPECT_LT(LargestDifference(highest.data(), expected), 1e-5);
}

TEST_P(Kernels, ProductsMatchPlainLoopsAtEveryShape) {
  std::mt19937 random(9);
  for (size_t trial = 0; trial < 60; ++trial) {
    const size_t rows = random() % 30;
    const size_t depth = random() % 70;
    const size_t columns = random() % 100;
    const Matrix left(rows, depth, RandomFloats(rows * depth, random));
    const Matrix right(columns, depth, RandomFloats(columns * depth, random));
    const Matrix product = left * right.Transposed();
    for (size_t i = 0; i < rows * columns; ++i) {
      const double expected =
          std::inner_product(left[i / columns].begin(), left[i / columns].end(), right[i % columns].begin(), 0.0);
      ASSERT_NEAR(product[i / columns][i % columns], expected, 1e-4) << rows << " x " << depth << " x " << columns;
      ASSERT_NEAR(Dot(left[i / columns], right[i % columns]), expected, 1e-4);
    }
  }
}

TEST_P(Kernels, SoftmaxAndAbsoluteSumMatchPlainLoopsAtEveryLength) {
  std::mt19937 random(10);
  for (size_t length = 1; length < 50; ++length) {
    std::vector<float> values = RandomFloats(length, random);
    Grid keys;
    double sum = 0;
    for (float& value : values) {
      sum += std::abs(value -= 300);
      keys.push_back({value});
    }
    EXPECT_NEAR(AbsoluteSum(values), sum, 1e-2);
    Softmax(values);
    const float query = 1;
    EXPECT_LT(LargestDifference(values.data(), ReferenceWeights(&query, keys, length, 1)), 1e-5) << "length " << length;
  }
}

TEST_P(Kernels, MassIsTheSumOfEachRowsWeights) {
  std::mt19937 random(4);
  for (const size_t length : {50, 257, 530}) {
    const TestHead head({kF16, kF16, 64, 64}, length, random);
    const std::vector<float> queries = RandomFloats(size_t{50} * 3 * 64, random);
    const AttendJob job = head.Job(queries, 50, 3, 0.125F);
    const std::vector<float> factors = RandomFloats(50, random);
    std::vector<double> expected(length, 1);
    for (size_t row = 0; row < job.rows(); ++row) {
      const std::vector<double> weights = head.Weights(job, row);
      for (size_t j = 0; j < weights.size(); ++j) expected[j] += factors[row / 3] * weights[j];
    }
    std::vector<float> scratch(MassScratchFloats(head.paged.layout, length), NAN);
    std::vector<float> states(job.rows() * StateStride(head.paged.layout), NAN);
    for (float* with_values : {static_cast<float*>(nullptr), states.data()}) {
      std::vector<float> mass(length, 1);
      AttendWithMass(job, factors.data(), scratch.data(), with_values, mass.data());
      EXPECT_LT(LargestDifference(mass.data(), expected), 1e-4) << "length " << length;
    }
    EXPECT_LT(OutputError(head, job, states, 1), 2e-5) << "length " << length;
  }
}

TEST_P(Kernels, RotationTurnsEachPairByItsEntrysAngle) {
  std::mt19937 random(6);
  std::array<int32_t, kPageEntries> moves{};
  for (int32_t& move : moves) move = static_cast<int32_t>(random() % 200'000) - 100'000;
  for (const bool halves : {false, true}) {
    for (const CacheType type : {kF16, kF32}) {
      const Rope rope{{1, 0.03, 0.0001}, halves};
      const TestHead head({type, type, 8, 8}, 29, random);
      RotateKeys(rope, moves, type, head.pages[0] + head.paged.layout.keys().offset);
      for (size_t slot = 0; slot < head.keys.size(); ++slot) {
        std::vector<double> expected(head.keys[slot].begin(), head.keys[slot].end());
        for (size_t pair = 0; pair < 3; ++pair) {
          double& x = expected[halves ? pair : 2 * pair];
          double& y = expected[halves ? pair + 3 : 2 * pair + 1];
          const std::complex<double> turned =
              std::complex(x, y) * std::polar(1.0, moves[slot] * rope.frequencies[pair]);
          x = turned.real();
          y = turned.imag();
        }
        std::array<float, 8> key{};
        ReadKey(head.paged, slot, key.data());
        EXPECT_LT(LargestDifference(key.data(), expected), type == kF32 ? 1e-5 : 1e-3) << "slot " << slot;
      }
    }
  }
}

TEST_P(Kernels, KeyNormsMatchTheReference) {
  std::mt19937 random(5);
  for (const CacheType type : {kF16, kF32, kQ8, kQ4}) {
    TestHead head({type, type, 80, 80}, 71, random);
    if (IsQuantized(type)) head.ReadBack();
    std::vector<double> expected;
    for (const auto& key : head.keys)
      expected.push_back(std::sqrt(std::inner_product(key.begin(), key.end(), key.begin(), 0.0)));
    std::vector<float> norms(71);
    KeyNorms(head.paged, norms);
    EXPECT_LT(LargestDifference(norms.data(), expected), 1e-5);
  }
}

TEST_P(Kernels, HalvesRoundToTheNearest) {
  const std::vector<float> exact = {1 + 0x1.8p-11F, 1 + 0x1p-12F, -65504, 0x1p-24F, 0};
  std::vector<std::byte> halves(2 * exact.size());
  std::vector<float> rounded(exact.size());
  EncodeFloats(exact, kF16, halves.data());
  DecodeFloats(halves.data(), kF16, rounded);
  EXPECT_THAT(rounded, testing::ElementsAre(1 + 0x1p-10F, 1, -65504, 0x1p-24F, 0));
}

}  // namespace
}  // namespace kvsift

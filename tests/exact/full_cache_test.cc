#include "cache/full/full_cache.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "kernels/entries.h"
#include "support/errors.h"

namespace kvsift {
namespace {

size_t UpTo(size_t most) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, most + 1)); }

const auto kNumberedShape =
    std::make_shared<IndexedShape>(CacheShape{{{2, 1, 24, 16, 1}}, CacheType::kF32, CacheType::kF32});

/// A full cache of two heads, and the number that each of its entries should hold.
struct Numbered {
  explicit Numbered(const std::shared_ptr<Ledger>& ledger) : cache(kNumberedShape, ledger) {}

  void Add(size_t count, float& next) {
    cache.Reserve(count);
    for (size_t i = 0; i < count; ++i, ++next) {
      cache.Append({});
      for (size_t head = 0; head < 2; ++head) {
        const std::vector row(24, head == 0 ? next : -next);
        WriteKey(cache.tail(0).Pages(head), cache.tail_size() - 1, row.data());
        WriteValue(cache.tail(0).Pages(head), cache.tail_size() - 1, row.data());
      }
      numbers.push_back(next);
    }
  }

  void Seal(size_t end) {
    cache.Seal(end, [](TokenRange run) { return std::string(run.size() * kKeyBytes, 'k'); });
  }

  /// Those of the second head, with their signs changed; or none if an entry's channels differ.
  std::vector<float> Held() const {
    std::vector<float> held;
    bool is_even = true;
    cache.ForEachPage(kNumberedShape->Id(0, 1), [&](std::byte* page) {
      for (size_t slot = 0; slot < kPageEntries && held.size() < cache.size(); ++slot) {
        std::vector<float> row(40);
        ReadKey({kNumberedShape->layout(0), &page, kPageEntries}, slot, row.data());
        ReadValue({kNumberedShape->layout(0), &page, kPageEntries}, slot, &row[24]);
        is_even = is_even && row == std::vector(40, row[0]);
        held.push_back(-row[0]);
      }
    });
    return is_even ? held : std::vector<float>();
  }

  FullCache cache;
  std::vector<float> numbers;
};

std::shared_ptr<Ledger> LedgerOfPages(size_t rows, std::optional<size_t> disk = {}) {
  return std::make_shared<Ledger>(rows * kNumberedShape->page_row_bytes(), SpillOptions{testing::TempDir(), disk});
}

RC_GTEST_PROP(FullCache, ForksHoldTheirOwnEntriesWhereverTheyAreAndGiveBackAllTheirSpace, ()) {
  const auto ledger = LedgerOfPages(1000);
  std::vector<Numbered> forks = {Numbered(ledger)};
  float next = 1;
  for (size_t step = 0; step < 20; ++step) {
    Numbered& fork = forks[UpTo(forks.size() - 1)];
    if (const size_t action = UpTo(7); action == 0) {
      forks.push_back(fork);
    } else if (action == 1) {
      fork.numbers.resize(UpTo(fork.numbers.size()));
      fork.cache.Truncate(fork.numbers.size());
    } else if (action == 2) {
      fork.cache.Evict(UpTo(fork.numbers.size()));
    } else if (action == 3) {
      fork.cache.Load(UpTo(fork.numbers.size()), 0);
    } else if (action == 4) {
      fork.Seal(fork.numbers.size());
      fork.cache.DropTail();
    } else {
      fork.Add(UpTo(action == 5 ? 40 : 700), next);
      fork.Seal(UpTo(fork.numbers.size()));
    }
  }
  for (const Numbered& fork : forks) RC_ASSERT(fork.Held() == fork.numbers);
  forks.clear();
  RC_ASSERT(ledger->disk_bytes() + ledger->bytes() + ledger->segment_bytes == 0U);
}

TEST(Ledger, MovesDownOnlyWhatDoesNotFitAndTheIdleFirst) {
  const auto ledger = LedgerOfPages(100);
  const auto priority = std::make_shared<const Priority>(Priority::kRunning);
  Numbered running(ledger);
  Numbered idle(ledger);
  float next = 1;
  for (Numbered* each : {&running, &idle}) {
    each->Add(48 * kPageEntries, next);
    each->Seal(each->numbers.size());
  }
  running.cache.Use(priority);
  idle.cache.Use({});
  EXPECT_EQ(ledger->disk_bytes(), 0);
  running.Add(6 * kPageEntries, next);
  EXPECT_EQ(running.cache.streamed(), 0);
  EXPECT_EQ(idle.cache.streamed(), 2 * kPageEntries);
  for (const Numbered* each : {&running, &idle}) EXPECT_EQ(each->Held(), each->numbers);
}

TEST(Ledger, AdmitsByMemoryAndByDisk) {
  const size_t row = kNumberedShape->page_row_bytes();
  const auto ledger = LedgerOfPages(10, 100 * row);
  const auto admits = [&](size_t count, const Demand& demand) { return ledger->Admits(std::vector(count, demand)); };
  const Demand small{{5 * row, 0}, {2 * row, 500 * row}, row};
  EXPECT_TRUE(admits(2, small));
  EXPECT_FALSE(admits(3, small));
  const Demand large{{30 * row, 0}, {2 * row, 30 * row}, row};
  EXPECT_TRUE(admits(3, large));
  EXPECT_FALSE(admits(4, large));
  // The buffers count once.
  const Demand wide{{30 * row, 0}, {2 * row, row}, 2 * row};
  EXPECT_TRUE(admits(4, wide));
  EXPECT_FALSE(admits(5, wide));
  EXPECT_THAT([&] { ledger->RequireDisk(101 * row); }, FailsWith<DiskError>("--spill-size"));
}

}  // namespace
}  // namespace kvsift

#include "cache/spill/spill.h"

#include <rapidcheck/gtest.h>

#include <list>

#include "kernels/entries.h"
#include "support/files.h"

namespace kvsift {
namespace {

size_t UpTo(size_t most) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, most + 1)); }

/// A spill of two heads, and the number that each of its entries should hold.
struct Ledger {
  Spill spill;
  std::vector<float> numbers = {};
};

constexpr PageLayout kLedgerPage{CacheType::kF32, CacheType::kF32, 24, 16};

void AddNumbers(Ledger& ledger, size_t count, float& next, const std::shared_ptr<PagePool>& pool) {
  const size_t skipped = UpTo(40);
  const auto source = [&](size_t head) {
    LooseHead entries(kLedgerPage, skipped + count, nullptr);
    for (size_t i = 0; i < count; ++i) {
      const std::vector row(24, (next + static_cast<float>(i)) * (head == 0 ? 1.0F : -1.0F));
      WriteKey(entries.head(), skipped + i, row.data());
      WriteValue(entries.head(), skipped + i, row.data());
    }
    return HostEntries{entries.head(), skipped, std::move(entries)};
  };
  ledger.spill.Append(count, source, pool, InTurn);
  for (size_t i = 0; i < count; ++i) ledger.numbers.push_back(next++);
}

void AssertHoldsItsNumbers(const Ledger& ledger) {
  RC_ASSERT(ledger.spill.size() == ledger.numbers.size());
  size_t token = 0;
  ledger.spill.ForEachPage(1, [&](std::byte* page) {
    for (size_t slot = 0; slot < kPageEntries && token < ledger.numbers.size(); ++slot, ++token) {
      std::vector<float> row(40);
      ReadKey({kLedgerPage, &page, kPageEntries}, slot, row.data());
      ReadValue({kLedgerPage, &page, kPageEntries}, slot, &row[24]);
      RC_ASSERT(row == std::vector(40, -ledger.numbers[token]));
    }
  });
  RC_ASSERT(token == ledger.numbers.size());
}

RC_GTEST_PROP(Spill, ForksHoldTheirOwnEntriesAndGiveBackAllTheirSpace, ()) {
  const auto file = std::make_shared<SpillFile>(testing::TempDir(), std::nullopt);
  const auto pool = std::make_shared<PagePool>();
  const size_t block_pages = 1 + UpTo(4);
  std::vector<Ledger> forks = {{{{file, block_pages}, {kLedgerPage.bytes(), kLedgerPage.bytes()}}}};
  float next = 1;
  for (size_t step = 0; step < 12; ++step) {
    Ledger& ledger = forks[UpTo(forks.size() - 1)];
    if (const size_t action = UpTo(3); action == 0) {
      forks.push_back(ledger);
    } else if (action == 1) {
      ledger.numbers.resize(UpTo(ledger.numbers.size()));
      ledger.spill.Truncate(ledger.numbers.size());
    } else {
      AddNumbers(ledger, UpTo(action == 2 ? 40 : 200), next, pool);
    }
  }
  for (const Ledger& ledger : forks) {
    AssertHoldsItsNumbers(ledger);
    RC_ASSERT(ledger.spill.extents().size() <= ledger.numbers.size() / kPageEntries / block_pages + 2);
  }
  forks.clear();
  RC_ASSERT(file->bytes() + pool->bytes() == 0U);
}

}  // namespace
}  // namespace kvsift

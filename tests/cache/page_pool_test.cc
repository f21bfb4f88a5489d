#include "cache/page_pool.h"

#include <algorithm>

#include "kvsift/bytes.h"
#include "platform/pages.h"
#include "support/errors.h"

namespace kvsift {
namespace {

constexpr size_t kPageBytes = 8448;  // Not a multiple of the system's.

TEST(PagePool, ResidentMemoryFallsAndNeighboursSurvive) {
  PagePool pool;
  std::vector<std::byte*> pages(16000);
  for (std::byte*& page : pages) std::fill_n(page = pool.Allocate(kPageBytes), kPageBytes, std::byte{7});
  const size_t before = ResidentBytes();
  const auto stays = [](size_t index) { return index % 64 < 16; };
  for (size_t i = 0; i < pages.size(); ++i) {
    if (!stays(i)) pool.Release(pages[i]);
  }
  EXPECT_EQ(pool.bytes(), 4000 * kPageBytes);
  EXPECT_EQ(pool.peak_bytes(), 16000 * kPageBytes);
  // Each of the 250 freed runs shares a page of the system with a neighbour at either end.
  EXPECT_LT(ResidentBytes(), before - 11500 * kPageBytes + (SystemPageBytes() - 4096) * 2 * 250);
  for (size_t i = 0; i < pages.size(); ++i) {
    if (!stays(i)) continue;
    ASSERT_EQ(std::count(pages[i], pages[i] + kPageBytes, std::byte{7}), kPageBytes) << "page " << i;
    pool.Release(pages[i]);
  }
  EXPECT_EQ(pool.bytes(), 0);
}

TEST(PagePool, RefusesToPassItsLimit) {
  PagePool pool(kPageBytes + 1);
  std::byte* page = pool.Allocate(kPageBytes);
  EXPECT_THAT([&] { pool.Allocate(kPageBytes); }, FailsWith<MemoryError>("--kv-memory"));
  EXPECT_EQ(pool.peak_bytes(), kPageBytes);
  pool.Release(page);
}

}  // namespace
}  // namespace kvsift

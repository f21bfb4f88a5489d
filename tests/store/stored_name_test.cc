#include "store/stored_name.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>
#include <random>

#include "store/store.h"

namespace kvsift {
namespace {

const std::string kScope(Scope::kDigits, 'a');
const std::string kThread(StoredName::kThreadDigits, 'b');

RC_GTEST_PROP(StoredName, FitsTheTextsThatHoldItsSegmentAndNoOthers, (uint32_t seed)) {
  constexpr size_t kPageBytes = kPageEntries * kKeyBytes;
  std::mt19937 random(seed);
  std::string text(1200 * kKeyBytes, '\0');
  for (char& byte : text) byte = static_cast<char>(random());
  const size_t first = random() % 32 * kPageEntries;
  const size_t begin = first * kKeyBytes;
  const size_t end = begin + (1 + random() % (kSpanTokens - first % kSpanTokens)) * kKeyBytes;
  const std::string written = Namer(kScope, text).Segment(begin, text.substr(begin, end - begin), kThread).Text();
  const std::optional<StoredName> name = StoredName::Parse(written);
  if (!name) RC_FAIL(written);
  RC_ASSERT(name->begin == begin && name->end == end && name->thread == kThread && !name->is_state);

  const size_t changed = random() % text.size();
  text[changed] ^= 1;
  RC_ASSERT(Namer(kScope, text).HasWhole(*name) == (changed >= end));
  RC_ASSERT(Namer(kScope, text).HasStart(*name) == (changed >= std::min(end, begin + kPageBytes)));
  RC_ASSERT(!Namer(std::string(Scope::kDigits, 'c'), text).HasStart(*name));
}

RC_GTEST_PROP(StoredName, ParsesOnlyWhatItWouldWrite, (uint8_t place, const std::string& noise, bool cuts)) {
  std::string name = Namer(kScope, "Some text.").State(kThread).Text();
  name.replace(place % name.size(), cuts ? std::string::npos : noise.size(), noise);
  const std::optional<StoredName> parsed = StoredName::Parse(name);
  if (parsed) RC_ASSERT(parsed->Text() == name && parsed->begin < parsed->end);
}

TEST(Checkpoints, AreThinnedToAFewThatAreNoFurtherApartThanFromTheEnd) {
  std::vector<size_t> distances(1000);
  std::iota(distances.begin(), distances.end(), 0);
  const std::vector<size_t> gone = ThinnedOut(distances);
  std::erase_if(distances, [&](size_t distance) { return std::ranges::binary_search(gone, distance); });
  EXPECT_THAT(distances, testing::ElementsAre(0, 1, 2, 3, 4, 5, 10, 20, 40, 80, 160, 320, 640, 998, 999));
}

}  // namespace
}  // namespace kvsift

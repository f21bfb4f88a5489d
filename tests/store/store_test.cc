#include "store/store.h"

#include <gmock/gmock.h>

#include "session/planner.h"
#include "session/prefiller.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

TEST(Store, WritesNoTokenThatATextWasTakenBackFrom) {
  const TemporaryFolder folder("taken-back");
  Sequence sequence(MakePlan(TinyModel(), {}));
  Drive(Prefiller(sequence).Append(Tokens(100)));
  sequence.cache.Seal(100);
  const std::string kept = sequence.cache.Keys({0, 90});
  const std::string taken_back = sequence.cache.Keys({90, 100});
  sequence.Rewind(90);
  Store store({.address = folder.path, .bytes = 1 << 20}, sequence.cache.ledger());
  store.Save({*sequence.plan, "", ""}, kept, NewThread(), {sequence.cache.full().extents()});
  std::string written;
  for (const auto& file : std::filesystem::directory_iterator(folder.path)) written += ContentOf(file.path());
  EXPECT_NE(written.find(kept), std::string::npos);
  EXPECT_EQ(written.find(taken_back), std::string::npos);
}

}  // namespace
}  // namespace kvsift

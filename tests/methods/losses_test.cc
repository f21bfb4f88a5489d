// tests/cli/test_real_models.py measures whether such warnings are true.
#include "methods/losses.h"

#include <gmock/gmock.h>

namespace kvsift {
namespace {

TEST(Losses, EveryEvictionIsCalledInexactAndASevereOneNamesTheRemedy) {
  using testing::HasSubstr;
  for (const char* method : {"snapkv", "snapkv(window_size=8)", "adakv(snapkv)", "kvzip"}) {
    EXPECT_THAT(LossWarning(method, {}, 0.01), AllOf(HasSubstr("not exact"), Not(HasSubstr("lost most")))) << method;
    EXPECT_THAT(LossWarning(method, {}, 0.99), HasSubstr("not exact")) << method;
  }
  EXPECT_THAT(LossWarning("snapkv(window_size=8)", {}, 0.9), HasSubstr("--method 'exact(snapkv(window_size=8))'"));
}

}  // namespace
}  // namespace kvsift

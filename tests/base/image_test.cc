#include "kvsift/image.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "support/errors.h"
#include "support/pictures.h"

namespace kvsift {
namespace {

RC_GTEST_PROP(Images, ADataAddressGivesBackTheSameBytes, ()) {
  const std::string bytes =
      Bitmap(*rc::gen::inRange(1, 9), *rc::gen::inRange(1, 9)) + *rc::gen::arbitrary<std::string>();
  RC_ASSERT(Image::FromDataUrl(Image(bytes).DataUrl()).bytes() == bytes);
}

RC_GTEST_PROP(Images, AnyHeaderIsTakenOrRefusedByName, (const std::string& rest)) {
  const std::string start =
      *rc::gen::element<std::string>("\x89PNG\r\n\x1A\n", "\xFF\xD8\xFF\xC0", "\xFF\xD8", "GIF89a", "BM");
  try {
    RC_ASSERT(Image(start + rest, "it").bytes() == start + rest);
  } catch (const InputError& error) {
    RC_ASSERT(std::string_view(error.what()).starts_with("it "));
  }
}

TEST(Images, EveryShorterFileIsRefused) {
  const std::string whole = Bitmap(5, 3);
  for (size_t size = 2; size < whole.size(); ++size)
    EXPECT_THAT([&] { Image(whole.substr(0, size)); }, FailsWith("cut off")) << size;
}

TEST(Images, OnlyDataAddressesAreRead) {
  for (const char* url : {"picture.png", "file:picture.png", "data:image/png,text"})
    EXPECT_THAT([&] { Image::FromDataUrl(url); }, FailsWith("fetches no other")) << url;
  EXPECT_THAT([] { Image::FromDataUrl("data:image/png;base64,a!b?"); }, FailsWith("base64"));
}

}  // namespace
}  // namespace kvsift

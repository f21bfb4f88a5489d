// Reads an image's size from its header. llama.cpp's decoder would unpack any size, and pads a file that is cut off.
#include "kvsift/image.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kMaxAspect = 200;

struct Frame {
  size_t width = 0;
  size_t height = 0;
  bool is_whole = false;
  const char* format = "jpeg";
};

// Bytes past the end count as absent.
size_t BigEndian(std::string_view bytes, size_t at, size_t count) {
  size_t value = 0;
  for (const unsigned char byte : bytes.substr(std::min(at, bytes.size()), count)) value = value << 8 | byte;
  return value;
}

size_t LittleEndian(std::string_view bytes, size_t at, size_t count) {
  size_t value = 0;
  for (size_t i = 0; i < count; ++i) value |= BigEndian(bytes, at + i, 1) << 8 * i;
  return value;
}

Frame PngFrame(std::string_view bytes) {
  const bool has_header = bytes.size() > 24 && bytes.substr(12, 4) == "IHDR";
  return {BigEndian(bytes, 16, 4), BigEndian(bytes, 20, 4), has_header && bytes.rfind("IEND") != std::string_view::npos,
          "png"};
}

Frame JpegFrame(std::string_view bytes) {
  Frame frame;
  for (size_t at = 2; (at = bytes.find_first_not_of('\xFF', bytes.find('\xFF', at))) != std::string_view::npos;) {
    const size_t marker = BigEndian(bytes, at, 1);
    const bool starts_frame = marker >= 0xC0 && marker <= 0xC2;
    if (starts_frame && frame.width == 0) frame = {BigEndian(bytes, at + 6, 2), BigEndian(bytes, at + 4, 2)};
    if (marker == 0xDA) return {frame.width, frame.height, bytes.find("\xFF\xD9", at) != std::string_view::npos};
    at += 1 + BigEndian(bytes, at + 1, 2);
  }
  return frame;
}

Frame GifFrame(std::string_view bytes) {
  return {LittleEndian(bytes, 6, 2), LittleEndian(bytes, 8, 2), bytes.ends_with(std::string_view("\0;", 2)), "gif"};
}

Frame BmpFrame(std::string_view bytes) {
  // The oldest header has shorter fields. In the others, a negative height means that the top row comes first.
  const size_t field = LittleEndian(bytes, 14, 4) == 12 ? 2 : 4;
  const size_t width = LittleEndian(bytes, 18, field);
  const size_t height = std::abs(int64_t{static_cast<int32_t>(LittleEndian(bytes, 18 + field, field))});
  const size_t row_bytes = DivideUp(width * LittleEndian(bytes, 20 + 2 * field, 2), 32) * 4;
  return {width, height, row_bytes > 0 && SaturatingSub(bytes.size(), LittleEndian(bytes, 10, 4)) / row_bytes >= height,
          "bmp"};
}

std::optional<Frame> FrameOf(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1A\n")) return PngFrame(bytes);
  if (bytes.starts_with("\xFF\xD8")) return JpegFrame(bytes);
  if (bytes.starts_with("GIF8")) return GifFrame(bytes);
  if (bytes.starts_with("BM")) return BmpFrame(bytes);
  return std::nullopt;
}

}  // namespace

Image::Image(std::string bytes, std::string name)
    : bytes_(std::make_shared<const std::string>(std::move(bytes))), name_(std::move(name)) {
  if (bytes_->size() > kMaxImageBytes)
    throw InputError(Cat(name_, " is larger than ", FormatBytes(kMaxImageBytes), "."));
  const std::optional<Frame> frame = FrameOf(*bytes_);
  if (!frame) throw InputError(Cat(name_, " is not a PNG, JPEG, GIF or BMP file."));
  const auto [narrow, wide] = std::minmax(frame->width, frame->height);
  const std::string size = Cat(" has ", frame->width, " x ", frame->height, " pixels, ");
  if (narrow * wide > kMaxImagePixels)
    throw InputError(Cat(name_, size, "which is too large: the most is ", kMaxImagePixels, ". Scale it down."));
  if (!frame->is_whole || narrow == 0) throw InputError(Cat(name_, " is cut off or damaged."));
  if (wide > kMaxAspect * narrow)
    throw InputError(Cat(name_, size, "and one side may be at most ", kMaxAspect, " times the other."));
}

Image Image::Load(const std::string& path) {
  const std::string name = Cat("the image ", Quote(path));
  return Image(ReadAll(OpenForReading(path, "image").get(), name, kMaxImageBytes), name);
}

std::string BytesOfDataUrl(std::string_view url, const std::string& name) {
  const size_t comma = url.find(',');
  const std::string head = Lowercase(url.substr(0, std::min<size_t>(comma, 128)));
  if (comma == std::string_view::npos || !head.starts_with("data:") || !head.ends_with(";base64"))
    throw InputError(Cat(name, " must be an address such as data:image/png;base64,...; kvsift fetches no other."));
  std::string text(url.substr(comma + 1));
  std::erase_if(text, [](char letter) { return letter == '=' || kWhiteSpace.find(letter) != std::string_view::npos; });
  const size_t size = text.size() * 3 / 4;
  text.resize(RoundUp(text.size(), 4), 'A');
  std::string bytes(text.size() / 4 * 3, '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()),
                      static_cast<int>(text.size())) != std::ssize(bytes)) {
    throw InputError(Cat(name, " is not valid base64."));
  }
  bytes.resize(size);
  return bytes;
}

Image Image::FromDataUrl(std::string_view url, std::string name) {
  std::string bytes = BytesOfDataUrl(url.substr(0, 2 * kMaxImageBytes), name);
  return Image(std::move(bytes), std::move(name));
}

std::string Image::DataUrl() const {
  return Cat("data:image/", FrameOf(*bytes_).value_or(Frame()).format, ";base64,", Base64(*bytes_));
}

}  // namespace kvsift

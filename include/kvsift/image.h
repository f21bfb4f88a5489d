#pragma once
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace kvsift {

inline constexpr size_t kMaxImageBytes = size_t{32} << 20;
inline constexpr size_t kMaxImagePixels = size_t{64} << 20;

/// A PNG, JPEG, GIF or BMP file, for a model with a projector. Copies share its bytes, and any thread may use it.
class Image {
 public:
  /// Checks the file's frame, and decodes nothing. Throws InputError, which starts with `name`, if it is of another
  /// format, cut off, past a limit above, or over 200 times as long as it is wide.
  explicit Image(std::string bytes, std::string name = "the image");
  static Image Load(const std::string& path);
  /// From an address such as "data:image/png;base64,...".
  static Image FromDataUrl(std::string_view url, std::string name = "the image");

  std::string_view bytes() const { return *bytes_; }
  std::string DataUrl() const;
  const std::string& name() const { return name_; }

 private:
  std::shared_ptr<const std::string> bytes_;
  std::string name_;
};

}  // namespace kvsift

// The named, typed parts of a file. One that would be empty, or hold only a zero, is left out.
#pragma once
#include <map>
#include <optional>
#include <type_traits>

#include "base/byte_stream.h"
#include "base/strings.h"

namespace kvsift {

struct Section {
  std::string type;  // Empty where the file does not say.
  size_t begin;
  size_t end;
};

/// The type of a section whose pages each have a checksum of their own, which their reader checks.
inline constexpr const char* kCheckedPages = "checked pages";

using Sections = std::map<std::string, Section>;

/// Such as "u32". A struct of like numbers names their type as `Scalar`.
template <typename T>
std::string TypeName() {
  if constexpr (std::is_class_v<T>) {
    return TypeName<typename T::Scalar>();
  } else {
    return std::is_same_v<T, char> ? "text"
                                   : Cat(std::is_floating_point_v<T> ? 'f' : "ui"[std::is_signed_v<T>], 8 * sizeof(T));
  }
}

/// Every write throws std::system_error if it fails.
class SectionWriter {
 public:
  /// The file stands at `offset`.
  SectionWriter(std::FILE* file, size_t offset) : out_(file), offset_(offset) {}

  /// Starts a section. The caller writes just `bytes` to the result.
  const ByteWriter& Open(const std::string& name, const std::string& type, size_t bytes);
  template <typename Items>
  void Array(const std::string& name, const Items& items) {
    const size_t bytes = items.size() * sizeof(*items.data());
    Open(name, TypeName<typename Items::value_type>(), bytes).Bytes(items.data(), bytes);
  }
  void Number(const std::string& name, uint64_t value) { Array(name, std::span(&value, value == 0 ? 0 : 1)); }

  const Sections& sections() const { return sections_; }

  std::string prefix;  // Of the names of the sections that are started.

 private:
  ByteWriter out_;
  size_t offset_;
  Sections sections_;
};

/// Everything throws DamagedData, and allocates no more than the file holds.
struct SectionReader {
  std::FILE* file;
  Sections sections;

  /// It must hold a whole number of `unit` bytes, and just `count` of those if that is given.
  ByteReader Open(const std::string& name, const std::string& type, size_t unit, std::optional<size_t> count) const;
  template <typename Item, typename Items = std::vector<Item>>
  Items Array(const std::string& name, std::optional<size_t> count = {}) const {
    ByteReader in = Open(name, TypeName<Item>(), sizeof(Item), count);
    Items items(in.remaining() / sizeof(Item), Item());
    in.Bytes(items.data(), in.remaining());
    return items;
  }
  std::string Text(const std::string& name) const { return Array<char, std::string>(name); }
  uint64_t Number(const std::string& name, uint64_t most) const;
  /// The sections whose names start with `prefix`, without that.
  SectionReader Under(const std::string& prefix) const;
};

}  // namespace kvsift

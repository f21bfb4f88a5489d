#include "base/decode.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

using std::string_view_literals::operator""sv;

struct Mark {
  std::string_view bytes;
  const char* encoding;
};

constexpr std::array<Mark, 5> kByteOrderMarks = {{{"\xEF\xBB\xBF", "UTF-8"},
                                                  {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                  {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                  {"\xFF\xFE", "UTF-16LE"},
                                                  {"\xFE\xFF", "UTF-16BE"}}};

const Mark* MarkOf(std::string_view bytes) {
  const auto* mark =
      std::ranges::find_if(kByteOrderMarks, [&](const Mark& one) { return bytes.starts_with(one.bytes); });
  return mark != kByteOrderMarks.end() ? mark : nullptr;
}

size_t TextPrefix(std::string_view text) { return std::min(ValidUtf8Prefix(text), text.find('\0')); }

/// `text` is what has come of bytes in that encoding.
void RequireText(std::string_view text, std::string_view name, std::string_view encoding,
                 std::string_view remedy = "") {
  const size_t valid = TextPrefix(text);
  if (valid == text.size()) return;
  throw InputError(Cat(name, " is binary or not ", encoding, " text (line ",
                       std::ranges::count(text.substr(0, valid), '\n') + 1, "). Save it as plain UTF-8", remedy, "."));
}

/// It ends with a NUL where the bytes stop being valid.
std::string ToUtf8(std::string_view bytes, const std::string& encoding) {
  // A suffix such as //IGNORE would have it drop text.
  const bool is_name = encoding.find_first_of("/\0"sv) == std::string::npos;
  iconv_t opened = is_name ? iconv_open("UTF-8", encoding.c_str()) : nullptr;
  if (!is_name || reinterpret_cast<intptr_t>(opened) == -1)
    throw InputError(Cat("unknown encoding ", Quote(encoding), ". Give a name such as windows-1252 or shift_jis."));
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(4 * bytes.size() + 4, '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size() - 1;
  iconv(opened, &in, &in_left, &out, &out_left);
  // Some encodings hold a letter back until they know that no accent follows.
  iconv(opened, nullptr, nullptr, &out, &out_left);
  text.resize(out - text.data() + (in_left > 0 ? 1 : 0));
  return text;
}

}  // namespace

bool HasByteOrderMark(std::string_view bytes) { return MarkOf(bytes) != nullptr; }

void RequireEncoding(const std::string& name) {
  if (!name.empty()) ToUtf8("", name);
}

void RequireUtf8(std::string_view text, std::string_view name) { RequireText(text, name, "UTF-8"); }

std::string DecodeText(std::string_view bytes, std::string_view name, const std::optional<std::string>& encoding) {
  const Mark* mark = MarkOf(bytes);
  if (mark != nullptr) bytes.remove_prefix(mark->bytes.size());
  std::string decoded;
  if (mark != nullptr || TextPrefix(bytes) < bytes.size()) {
    const std::string from = mark != nullptr ? mark->encoding : encoding.value_or("UTF-8");
    if (from.empty()) RequireText(bytes, name, "UTF-8", ", or name its encoding, as in --encoding windows-1252");
    if (from != "UTF-8") bytes = decoded = ToUtf8(bytes, from);
    RequireText(bytes, name, from);
  }
  if (Trim(bytes).empty()) throw InputError(Cat(name, " is empty."));
  std::string text;
  text.reserve(bytes.size());
  char previous = 0;
  for (const char byte : bytes) {
    if (byte != '\n' || previous != '\r') text += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  return text;
}

}  // namespace kvsift

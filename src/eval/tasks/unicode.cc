#include "eval/tasks/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <locale>
#include <memory>

#include "base/strings.h"

namespace kvsift {
namespace {

const std::locale& Utf8() {
  static const std::locale locale("C.UTF-8");
  return locale;
}

}  // namespace

std::wstring Widened(std::string_view text) {
  utf8proc_uint8_t* made = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                               static_cast<utf8proc_ssize_t>(ValidUtf8Prefix(text)), &made,
                                               static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> composed(made, std::free);
  if (length < 0) throw std::bad_alloc();
  std::wstring wide;
  for (utf8proc_ssize_t at = 0; at < length;) {
    utf8proc_int32_t letter = 0;
    at += utf8proc_iterate(made + at, length - at, &letter);
    wide += static_cast<wchar_t>(letter);
  }
  return wide;
}

std::wstring Lowered(std::wstring text) {
  std::use_facet<std::ctype<wchar_t>>(Utf8()).tolower(text.data(), text.data() + text.size());
  return text;
}

// The C library leaves out the no-break spaces.
bool IsSpace(wchar_t letter) {
  return std::isspace(letter, Utf8()) || letter == 0xA0 || letter == 0x2007 || letter == 0x202F;
}

bool IsPunctuation(wchar_t letter) { return std::ispunct(letter, Utf8()); }

bool IsAlphanumeric(wchar_t letter) { return std::isalnum(letter, Utf8()); }

Words SplitAtSpaces(std::wstring_view text) {
  Words words;
  for (auto at = text.begin(); (at = std::find_if_not(at, text.end(), IsSpace)) != text.end();) {
    const auto end = std::find_if(at, text.end(), IsSpace);
    words.emplace_back(at, end);
    at = end;
  }
  return words;
}

}  // namespace kvsift

#include "eval/tasks/unicode.h"

#include <algorithm>
#include <locale>

namespace kvsift {
namespace {

const std::locale& Utf8() {
  static const std::locale locale("C.UTF-8");
  return locale;
}

}  // namespace

std::wstring Widened(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  std::mbstate_t state{};
  const char* read = nullptr;
  wchar_t* written = wide.data();
  std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(Utf8()).in(
      state, text.data(), text.data() + text.size(), read, wide.data(), wide.data() + wide.size(), written);
  wide.resize(written - wide.data());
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

// Text by code point, as the benchmarks' Python sees it.
#pragma once
#include <string_view>
#include <vector>

namespace kvsift {

using Words = std::vector<std::wstring>;

/// Composed, since a letter with an accent can be written in two ways. Stops at the first byte that is not UTF-8.
std::wstring Widened(std::string_view text);
std::wstring Lowered(std::wstring text);
bool IsSpace(wchar_t letter);
bool IsPunctuation(wchar_t letter);
bool IsAlphanumeric(wchar_t letter);
Words SplitAtSpaces(std::wstring_view text);

}  // namespace kvsift

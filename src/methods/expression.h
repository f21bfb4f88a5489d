#pragma once
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

inline constexpr size_t kMaxExpressionBytes = 16384;
inline constexpr size_t kMaxExpressionDepth = 16;

/// A node of a method expression such as `adakv(snapkv(window_size=32), alpha_safeguard=0.1)`.
struct Expression {
  enum class Kind : uint8_t { kWord, kNumber, kString, kList };

  Kind kind = Kind::kWord;
  std::string text;               // The word, the number as written, or the string without its quotes.
  std::vector<Expression> items;  // A word's arguments, or a list's items.
  std::string keyword;            // Set on an argument written as `keyword=value`.

  bool operator==(const Expression&) const = default;
};

/// Throws InputError with the place of the fault.
Expression ParseExpression(std::string_view text);

/// The same for one or more, with commas between them.
std::vector<Expression> ParseExpressions(std::string_view text);

/// The inverse of ParseExpression, without the node's own keyword.
std::string ToString(const Expression& expression);

}  // namespace kvsift

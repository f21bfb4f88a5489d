#include "methods/expression.h"

#include <locale>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {
    if (text.size() > kMaxExpressionBytes) {
      throw InputError(Cat("the method is longer than the limit of ", kMaxExpressionBytes, " characters."));
    }
  }

  std::vector<Expression> Whole(bool allows_several) {
    std::vector<Expression> expressions = {Value(1)};
    while (allows_several && Take(',')) expressions.push_back(Value(1));
    SkipSpace();
    if (at_ < text_.size()) Fail("the end");
    return expressions;
  }

 private:
  [[noreturn]] void Fail(std::string_view expected) const {
    throw InputError(
        Cat("cannot read the method ", Quote(text_), ": expected ", expected, " at character ", at_ + 1, "."));
  }

  char Peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  void SkipSpace() {
    while (std::isspace(Peek(), std::locale::classic())) ++at_;
  }

  bool Take(char symbol) {
    SkipSpace();
    if (Peek() != symbol) return false;
    ++at_;
    return true;
  }

  Expression String() {
    const size_t end = text_.find(Peek(), at_ + 1);
    if (end == std::string_view::npos) Fail("a closing quote for the string");
    Expression string{Expression::Kind::kString, std::string(text_.substr(at_ + 1, end - at_ - 1))};
    at_ = end + 1;
    return string;
  }

  Expression WordOrNumber() {
    const size_t begin = at_;
    const bool is_word = std::isalpha(Peek(), std::locale::classic());
    constexpr std::string_view kMarks = "_.+-/";
    while (std::isalnum(Peek(), std::locale::classic()) || kMarks.find(Peek()) != std::string_view::npos) ++at_;
    if (at_ == begin) Fail("a name or a value");
    return {is_word ? Expression::Kind::kWord : Expression::Kind::kNumber,
            std::string(text_.substr(begin, at_ - begin))};
  }

  std::vector<Expression> Items(char closer, size_t depth) {
    std::vector<Expression> items;
    while (!Take(closer)) {
      Expression item = Value(depth + 1);
      if (closer == ')' && item.kind == Expression::Kind::kWord && item.items.empty() && Take('=')) {
        std::string keyword = std::move(item.text);
        item = Value(depth + 1);
        item.keyword = std::move(keyword);
      }
      items.push_back(std::move(item));
      if (!Take(',') && Peek() != closer) Fail(Cat("a comma or ", closer));
    }
    return items;
  }

  Expression Value(size_t depth) {
    if (depth > kMaxExpressionDepth) Fail(Cat("at most ", kMaxExpressionDepth, " levels of nesting"));
    if (Take('[')) return {Expression::Kind::kList, "", Items(']', depth)};
    if (Peek() == '"' || Peek() == '\'') return String();
    Expression value = WordOrNumber();
    if (value.kind == Expression::Kind::kWord && Take('(')) value.items = Items(')', depth);
    return value;
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

Expression ParseExpression(std::string_view text) { return Parser(text).Whole(false)[0]; }

std::vector<Expression> ParseExpressions(std::string_view text) { return Parser(text).Whole(true); }

std::string ToString(const Expression& expression) {
  if (expression.kind == Expression::Kind::kString) {
    const char quote = expression.text.find('"') == std::string::npos ? '"' : '\'';
    return Cat(quote, expression.text, quote);
  }
  std::vector<std::string> items;
  items.reserve(expression.items.size());
  for (const Expression& item : expression.items) {
    items.push_back(Cat(item.keyword, item.keyword.empty() ? "" : "=", ToString(item)));
  }
  if (expression.kind == Expression::Kind::kList) return Cat('[', Join(items, ", "), ']');
  return items.empty() ? expression.text : Cat(expression.text, '(', Join(items, ", "), ')');
}

}  // namespace kvsift

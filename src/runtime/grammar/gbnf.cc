#include "runtime/grammar/gbnf.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kMaxGrammarDepth = 64;
constexpr size_t kMaxExpandedBytes = size_t{32} << 20;
/// What llama.cpp's parser holds for a rule, beside its name and its elements.
constexpr size_t kBytesPerRule = 160;
/// llama.cpp takes a greater count for no limit.
constexpr size_t kMostCounted = 2000;
constexpr size_t kLeastShared = 32;
constexpr size_t kLongestRuleChain = 2 * kMostCounted;
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-";

[[noreturn]] void RefuseGrammar() {
  throw InputError("the grammar is not valid GBNF with a rule named root, or a rule starts with itself.");
}

/// llama.cpp makes a rule for each time that something may be repeated, anew wherever that is said. This has all the
/// counted repetitions of one rule share theirs, and refuses a grammar that would still be too large or too deep.
class RepeatSharer {
 public:
  explicit RepeatSharer(std::string_view text) : rest_(text) {}

  std::string Run() {
    while (!rest_.empty()) ReadSymbol();
    for (const auto& [name, most] : longest_) {
      for (size_t count = 1; count <= most; ++count) {
        Spend(kBytesPerRule + 3 * name.size());
        out_ += Cat('\n', UpTo(name, count), " ::= | ", name, ' ', count > 1 ? UpTo(name, count - 1) : "");
      }
    }
    return std::move(out_) + '\n';
  }

 private:
  static std::string UpTo(std::string_view name, size_t count) { return Cat(name, "-kvsift-up-to-", count); }

  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    out_ += taken;
    return taken;
  }

  size_t LengthUpTo(char closer) const {
    size_t at = 1;
    while (at < rest_.size() && rest_[at] != closer) at += rest_[at] == '\\' ? 2 : 1;
    return at + 1;
  }

  void Spend(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= kMaxExpandedBytes) return;
    throw InputError(Cat("the grammar's repetitions come to more than ", FormatBytes(kMaxExpandedBytes), " of rules."));
  }

  void AddRules(size_t count, size_t elements) {
    Spend(count * (kBytesPerRule + rule_name_length_) + elements * sizeof(llama_grammar_element));
  }

  void ReadSymbol() {
    const char letter = rest_[0];
    if (letter == '#') {
      Take(rest_.find_first_of("\r\n"));
    } else if (kWhiteSpace.find(letter) != std::string_view::npos) {
      Take(1);
    } else if (letter == '{') {
      ReadCounts();
    } else if (kNameLetters.find(letter) != std::string_view::npos) {
      name_at_ = out_.size();
      name_ = Take(rest_.find_first_not_of(kNameLetters));
      item_elements_ = 1;
    } else if (letter == '*' || letter == '+' || letter == '?') {
      Take(1);
      AddRules(1, item_elements_++);
      name_ = {};
    } else {
      if (letter == ':' && !name_.empty()) rule_name_length_ = name_.size();
      if (letter == '(') AddRules(1, 0);
      if (letter == '(' && ++depth_ > kMaxGrammarDepth)
        throw InputError(Cat("a grammar may nest at most ", kMaxGrammarDepth, " parentheses."));
      if (letter == ')' && depth_ > 0) --depth_;
      const size_t kind = std::string_view("\"[<").find(letter);
      item_elements_ = Take(kind == std::string_view::npos ? 1 : LengthUpTo("\"]>"[kind])).size();
      name_ = {};
    }
  }

  void ReadCounts() {
    const std::string_view counts = Take(LengthUpTo('}'));
    const auto count_after = [&](size_t mark, size_t otherwise) {
      const std::string_view digits = Trim(counts.substr(mark + 1));
      std::from_chars(digits.data(), digits.data() + digits.size(), otherwise);
      return otherwise;
    };
    const size_t least = std::min(count_after(0, kMostCounted), kMostCounted);
    const size_t comma = counts.find(',');
    const size_t most = comma == std::string_view::npos ? least : count_after(comma, SIZE_MAX);
    // llama.cpp would count down from the largest number, and a comment would hide the counts from this reading.
    if (most < least || counts.find('#') != std::string_view::npos) RefuseGrammar();
    size_t optional = most > kMostCounted ? 1 : most - least;
    if (!name_.empty() && optional >= kLeastShared) {
      out_.resize(name_at_);
      out_ += Cat('(', name_, '{', least, "} ", UpTo(name_, optional), ')');
      longest_[name_] = std::max(longest_[name_], optional);
      optional = 1;
    }
    AddRules(optional, (least + optional) * item_elements_);
    item_elements_ = least * item_elements_ + 1;
    name_ = {};
  }

  std::string_view rest_;
  std::string out_;
  std::string_view name_;  // The last symbol, if it is a rule's name.
  size_t name_at_ = 0;
  size_t item_elements_ = 0;  // The most that the last symbol has.
  size_t rule_name_length_ = 0;
  size_t depth_ = 0;
  size_t bytes_ = 0;
  std::map<std::string_view, size_t> longest_;
};

/// Refuses what llama.cpp does, whose own search forgets which rules it has been through.
class LeftRecursionSearch {
 public:
  explicit LeftRecursionSearch(const llama_grammar_rules& rules) : rules_(rules), marks_(rules.size()) {}

  /// Returns whether one of the rule's alternatives is empty.
  bool Visit(size_t rule, size_t depth) {
    if (marks_[rule] == Mark::kOpen) RefuseGrammar();
    if (marks_[rule] != Mark::kNew) return marks_[rule] == Mark::kMayBeEmpty;
    if (depth > kLongestRuleChain) throw InputError(Cat("a grammar may chain at most ", kLongestRuleChain, " rules."));
    marks_[rule] = Mark::kOpen;
    bool may_be_empty = false;
    bool is_first = true;
    bool is_leftmost = true;
    for (const auto& [type, value] : rules_[rule]) {
      const bool ends = type == LLAMA_GRETYPE_END || type == LLAMA_GRETYPE_ALT;
      may_be_empty = may_be_empty || (ends && is_first);
      is_leftmost = ends || (is_leftmost && type == LLAMA_GRETYPE_RULE_REF && Visit(value, depth + 1));
      is_first = ends;
    }
    marks_[rule] = may_be_empty ? Mark::kMayBeEmpty : Mark::kDone;
    return may_be_empty;
  }

 private:
  enum class Mark : uint8_t { kNew, kOpen, kDone, kMayBeEmpty };

  const llama_grammar_rules& rules_;
  std::vector<Mark> marks_;
};

std::vector<bool> NamedTokens(const std::vector<llama_grammar_element>& elements, size_t vocabulary) {
  // Ranges may be many and long, so only their edges are counted.
  std::vector<int> edges(vocabulary + 1);
  for (size_t at = 0; at < elements.size(); ++at) {
    const auto [type, first] = elements[at];
    if (type != LLAMA_GRETYPE_TOKEN && type != LLAMA_GRETYPE_TOKEN_NOT && type != LLAMA_GRETYPE_TOKEN_ALT) continue;
    const size_t last = elements[at + 1].type == LLAMA_GRETYPE_TOKEN_RNG_UPPER ? elements[at + 1].value : first;
    if (first > last || first >= vocabulary) continue;
    ++edges[first];
    --edges[std::min(last + 1, vocabulary)];
  }
  std::vector<bool> is_named(vocabulary);
  int open = 0;
  for (size_t token = 0; token < vocabulary; ++token) is_named[token] = (open += edges[token]) > 0;
  return is_named;
}

}  // namespace

GrammarRules ParseGbnf(const Vocabulary& vocabulary, std::string_view text, size_t most_bytes) {
  if (text.size() > most_bytes) throw InputError(Cat("a grammar may have at most ", FormatBytes(most_bytes), "."));
  llama_grammar_parser parser(&vocabulary.get());
  if (!parser.parse(RepeatSharer(text).Run().c_str()) || !parser.symbol_ids.contains("root")) RefuseGrammar();
  GrammarRules rules{.root = parser.symbol_ids.at("root")};
  LeftRecursionSearch search(parser.rules);
  for (const llama_grammar_rule& rule : parser.rules) {
    search.Visit(rules.starts.size(), 0);
    rules.starts.push_back(static_cast<uint32_t>(rules.elements.size()));
    rules.elements.insert(rules.elements.end(), rule.begin(), rule.end());
  }
  rules.is_named = NamedTokens(rules.elements, vocabulary.size());
  return rules;
}

}  // namespace kvsift

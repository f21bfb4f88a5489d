#include "store/stored_name.h"

#include <charconv>
#include <iomanip>

#include "base/digest.h"
#include "base/strings.h"
#include "store/scope.h"

namespace kvsift {
namespace {

constexpr size_t kPageKeyBytes = kPageEntries * kKeyBytes;
constexpr size_t kPlaceDigits = 10;
constexpr size_t kStartDigits = 16;
constexpr size_t kWholeDigits = 32;

}  // namespace

std::string StoredName::Stem() const {
  return Cat(scope, '-', std::setfill('0'), std::setw(kPlaceDigits), begin, '-', std::setw(kPlaceDigits), end, '-',
             start, '-', whole, '-');
}

std::optional<StoredName> StoredName::Parse(std::string_view name) {
  std::string_view rest = name;
  const auto field = [&](size_t digits) {
    const std::string_view taken = rest.substr(0, digits);
    rest.remove_prefix(std::min(rest.size(), digits + 1));
    return std::string(taken);
  };
  const auto place = [&] {
    size_t number = 0;
    const std::string digits = field(kPlaceDigits);
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return number;
  };
  StoredName parsed{field(Scope::kDigits), name.ends_with(".kvs"), place(), place(), field(kStartDigits),
                    field(kWholeDigits),   field(kThreadDigits)};
  const bool is_sound = parsed.is_state || (parsed.begin % kPageKeyBytes == 0 && parsed.end % kKeyBytes == 0 &&
                                            parsed.end <= RoundUp(parsed.begin + 1, kSpanTokens * kKeyBytes));
  return is_sound && parsed.begin < parsed.end && parsed.Text() == name ? std::optional(parsed) : std::nullopt;
}

Namer::Namer(std::string scope, std::string_view text) : scope_(std::move(scope)), text_(text), pages_{scope_} {
  for (size_t begin = 0; begin + kPageKeyBytes <= text.size(); begin += kPageKeyBytes)
    pages_.push_back(Digest(begin, text.substr(begin, kPageKeyBytes)));
}

std::string Namer::Digest(size_t begin, std::string_view more) const {
  std::string digest = pages_[begin / kPageKeyBytes];
  for (size_t at = 0; at < more.size(); at += kPageKeyBytes)
    digest = QuickDigest(digest.append(more.substr(at, kPageKeyBytes)));
  return digest;
}

StoredName Namer::Segment(size_t begin, std::string_view keys, const std::string& thread) const {
  return {scope_,
          false,
          begin,
          begin + keys.size(),
          Digest(begin, keys.substr(0, kPageKeyBytes)).substr(0, kStartDigits),
          Digest(begin, keys),
          thread};
}

StoredName Namer::State(const std::string& thread) const {
  const size_t begin = RoundDown(text_.size(), kPageKeyBytes);
  return {scope_, true, 0, text_.size(), std::string(kStartDigits, '0'), Digest(begin, text_.substr(begin)), thread};
}

bool Namer::HasStart(const StoredName& name) const {
  const size_t size = std::min(kPageKeyBytes, name.end - name.begin);
  return name.begin + size <= text_.size() &&
         Digest(name.begin, text_.substr(name.begin, size)).starts_with(name.start);
}

bool Namer::HasWhole(const StoredName& name) const {
  const size_t begin = RoundDown(name.end, kPageKeyBytes);
  return name.end <= text_.size() && Digest(begin, text_.substr(begin, name.end - begin)) == name.whole;
}

}  // namespace kvsift

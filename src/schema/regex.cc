#include "schema/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {

bool Regexes::Finds(const std::string& pattern, std::string_view text) {
  // As in JavaScript, whose patterns JSON Schema takes.
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                                PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C;
  constexpr uint32_t kHeapKib = 32 << 10;
  const auto refuse = [&](std::string_view fault) {
    return InputError(Cat("the JSON schema has the pattern ", Quote(pattern), ", which ", fault, "."));
  };
  std::shared_ptr<void>& code = compiled_[pattern];
  if (!code) {
    int error = 0;
    size_t offset = 0;
    code.reset(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), kOptions, &error, &offset, nullptr),
        pcre2_code_free);
    if (!code) throw refuse("is not valid");
  }
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::shared_ptr<pcre2_match_context> limits(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !limits) throw std::bad_alloc();
  pcre2_set_heap_limit(limits.get(), kHeapKib);
  const int found = pcre2_match(static_cast<pcre2_code*>(code.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                text.size(), 0, 0, match.get(), limits.get());
  if (found < 0 && found != PCRE2_ERROR_NOMATCH) throw refuse("takes too long to check");
  return found >= 0;
}

}  // namespace kvsift

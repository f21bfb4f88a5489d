#pragma once
#include <cstddef>
#include <string_view>

// Not part of llama.cpp's public interface, which offers no way to bound or stop a grammar's work.
#include "../src/llama-grammar.h"
#include "runtime/vocabulary.h"

namespace kvsift {

/// A grammar as llama.cpp's parser leaves it, with all its rules in one list.
struct GrammarRules {
  std::vector<llama_grammar_element> elements;
  std::vector<uint32_t> starts;  // Of each rule.
  uint32_t root = 0;
  std::vector<bool> is_named;  // For each token: a rule names it, so it is no text.

  bool EndsSequence(size_t at) const {
    return elements[at].type == LLAMA_GRETYPE_END || elements[at].type == LLAMA_GRETYPE_ALT;
  }
};

/// Takes time and memory linear in the text, or throws InputError.
GrammarRules ParseGbnf(const Vocabulary& vocabulary, std::string_view text, size_t most_bytes);

}  // namespace kvsift

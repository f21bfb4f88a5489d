#pragma once
#include <map>

#include "documents/layout.h"

namespace kvsift {

/// The bytes of a prompt's token.
using PieceOf = std::function<std::string(size_t token)>;

struct Passage {
  size_t begin;
  size_t end;
  bool is_row = false;  // Of a table.
};

/// Sentences, a table's rows, or lines where the text is not prose, in order and without the white space between them.
/// Each is whole UTF-8 if the text is. The file's name tells a CSV.
std::vector<Passage> PassagesOf(std::string_view text, std::string_view name = "");

/// Whether it has more than punctuation and white space.
bool HasWords(std::string_view text);

/// The passages whose tokens have the most weight, the best first.
std::vector<Source> BestPassages(const Layout& layout, const std::map<size_t, double>& weights,
                                 const PieceOf& piece_of);

/// One page that needs no other file: the answers, and the files with their sources marked.
std::string SourcesPage(const Layout& layout, const PieceOf& piece_of, std::span<const CitedAnswer> answers);

}  // namespace kvsift

// Version 1 has no directory, so its parts stand in this order. A number is a u64. An array is a number of items, and
// then the items. Heads go by layer, and then by KV head. *Entries* are each one's position (i32), and then their
// pages without tags.
// - Preamble: as in version 2, with the XXH3-64 of all that follows.
// - Text: Arrays: the header, the pieces' lengths, their bytes, and the tokens.
// - Images: Only if there is a patch. A number of parts, each with its name, three numbers, and arrays of embeddings
//   and places. Then a number of tiles, each with three numbers and a BMP file as an array.
// - Kept: For each head, an array of token indices.
// - Heads: For each head: the number of entries from the prompt; an array of channels; the number of narrow pages; its
//   *entries*; a number of original entries, and those *entries*; and the notes, if the method keeps any.
// - Rings: For queries, and then for inputs: a number of tokens, and their rows by layer.
// - Tables: A number of them. Each has its key, two numbers (`follows_entries`, `end`), and an array for each head.
// - Windows: Only for a model with sliding layers: the parts from Kept to Tables again, for those.
// - Recurrent state: Only for a hybrid, and if there are tokens: an array for each tensor.
// - Session: Arrays of pins, the turn's end, logits and streaming heads; a number for `gates.are_judged`.
// - Schedule: Nine numbers: `text_start`, `gathered_from`, `uncut_from`, the two positions, and `cuts`.
#pragma once
#include "cache/shape.h"
#include "store/container.h"

namespace kvsift {

/// A file of version 1 has the same parts as a later one, but one after another and without names. This finds and
/// names them. With no `shape` it stops after the tokens that each head holds. Throws DamagedData.
SectionReader SectionsOfVersion1(const Container& file, std::span<const size_t> kv_heads, const CacheShape* shape);

}  // namespace kvsift

#include "cache/shape.h"

namespace kvsift {

size_t CacheShape::heads() const {
  size_t count = 0;
  for (const LayerShape& layer : layers) count += layer.kv_heads;
  return count;
}

size_t CacheShape::page_row_bytes() const {
  size_t bytes = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) bytes += layers[layer].kv_heads * layout(layer).bytes();
  return bytes;
}

size_t CacheShape::WindowBytes(size_t queries, size_t inputs) const {
  size_t floats = 0;
  for (const LayerShape& layer : layers)
    floats += queries * layer.query_heads() * layer.key_size + inputs * layer.input_size;
  return floats * ElementBytes(window_type());
}

size_t CacheShape::BytesAtMost(size_t entries) const {
  size_t bytes = DivideUp((entries + kPageEntries - 1) * page_row_bytes(), kPageEntries);
  bytes += WindowBytes(query_window, input_window);
  if (has_notes) bytes += heads() * (entries + kNotesPerPage) * sizeof(EntryNotes);
  return bytes;
}

size_t CacheShape::FullBytes(size_t tokens) const {
  size_t elements = 0;
  for (const LayerShape& layer : layers) elements += layer.kv_heads * (layer.key_size + layer.value_size);
  return tokens * elements * ElementBytes(CacheType::kF16);
}

}  // namespace kvsift

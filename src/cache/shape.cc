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

size_t CacheShape::query_bytes(size_t layer) const {
  return query_window * layers[layer].query_heads() * layers[layer].key_size * ElementBytes(key_type);
}

size_t CacheShape::BytesAtMost(size_t entries) const {
  size_t bytes = DivideUp((entries + kPageEntries - 1) * page_row_bytes(), kPageEntries);
  for (size_t layer = 0; layer < layers.size(); ++layer) bytes += query_bytes(layer);
  if (has_notes) bytes += heads() * (entries + kNotesPerPage) * sizeof(EntryNotes);
  return bytes;
}

size_t CacheShape::FullBytes(size_t tokens) const {
  size_t elements = 0;
  for (const LayerShape& layer : layers) elements += layer.kv_heads * (layer.key_size + layer.value_size);
  return tokens * elements * ElementBytes(CacheType::kF16);
}

}  // namespace kvsift

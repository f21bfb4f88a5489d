#include "cache/shape.h"

#include <algorithm>

#include "kvsift/error.h"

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

size_t CacheShape::host_row_bytes() const {
  size_t bytes = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) bytes += layers[layer].kv_heads * host_layout(layer).bytes();
  return bytes;
}

bool CacheShape::CanNarrow() const {
  return std::ranges::none_of(layers,
                              [](const LayerShape& layer) { return layer.is_latent || layer.device != nullptr; });
}

void CacheShape::RequireStorable() const {
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    if (layers[layer].device == nullptr) continue;
    const PageLayout page = layout(layer);
    if (has_moves) throw InputError("this method or budget moves keys, which on a GPU needs -ctk f16 or f32.");
    if (has_residuals) throw InputError("this method adds to values, which on a GPU needs -ctv f16 or f32.");
    if (page.key_stride() != page.key_size || (IsQuantized(page.value_type) && page.value_stride() != page.value_size))
      throw InputError("a GPU can quantise only heads whose size is a multiple of 32. Use -ctk f16 -ctv f16.");
  }
  if (!bounded.sliding.empty()) Sliding().RequireStorable();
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
  size_t largest = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    if (layers[layer].device == nullptr) continue;
    const size_t page_row = layers[layer].kv_heads * layout(layer).bytes();
    const size_t rows = DeviceLayer::RowsAtMost(entries);
    bytes += DivideUp((rows - entries) * page_row, kPageEntries);
    largest = std::max(largest, DivideUp(rows * page_row, kPageEntries));
  }
  // A device's layers grow and shrink by being copied, one at a time.
  return bytes + largest;
}

CacheShape CacheShape::Sliding() const {
  return {.layers = bounded.sliding,
          .key_type = key_type,
          .value_type = value_type,
          .ropes = bounded.sliding_ropes,
          .has_moves = has_moves};
}

size_t CacheShape::BoundedBytesAtMost(size_t tokens) const {
  const size_t entries = std::min(tokens, 2 * (bounded.window() + kPageEntries) + bounded.pass_tokens) + kPageEntries;
  return 2 * bounded.recurrent_bytes + (bounded.sliding.empty() ? 0 : Sliding().BytesAtMost(entries));
}

size_t FullBytes(std::span<const LayerShape> layers, size_t tokens) {
  size_t elements = 0;
  for (const LayerShape& layer : layers)
    elements += layer.kv_heads * (layer.key_size + (layer.is_latent ? 0 : layer.value_size));
  return tokens * elements * ElementBytes(CacheType::kF16);
}

size_t FullBytes(const ModelFacts& model, size_t tokens) {
  const BoundedShape& bounded = model.bounded;
  return FullBytes(model.layers, tokens) + FullBytes(bounded.sliding, std::min(tokens, bounded.window())) +
         bounded.recurrent_bytes;
}

}  // namespace kvsift

#include "cache/shape.h"

#include <algorithm>

#include "cache/device/device.h"

namespace kvsift {
namespace {

size_t LayerBytesAtMost(const CacheShape& shape, LayerRange layers, size_t entries, bool as_pages) {
  size_t bytes = 0;
  size_t copied = 0;
  for (size_t layer = layers.begin; layer < layers.end; ++layer) {
    const size_t page_row = shape.layer(layer).kv_heads * shape.layout(layer).bytes();
    const bool is_on_host = as_pages || shape.layer(layer).device == nullptr;
    const size_t rows = is_on_host ? entries : Device::RowsAtMost(entries);
    bytes += (rows + kPageEntries - 1) * page_row;
    // A device's layers grow and shrink by being copied, one at a time.
    if (!is_on_host) copied = std::max(copied, rows * page_row);
  }
  return DivideUp(bytes + copied, kPageEntries);
}

}  // namespace

PageLayout CacheShape::layout(size_t index) const {
  const LayerShape& shape = layer(index);
  const CacheType values = shape.is_latent ? CacheType::kF32 : value_type;
  return {key_type,       values, shape.key_size, shape.value_size, has_moves, has_residuals && index < layers.size(),
          shape.is_latent};
}

LayerForm CacheShape::Form(size_t index) const {
  const auto rope_of = [](const std::vector<Rope>& all, size_t i) { return all.empty() ? Rope() : all[i]; };
  return {layer(index), layout(index),
          index < layers.size() ? rope_of(ropes, index) : rope_of(bounded.sliding_ropes, index - layers.size())};
}

CacheShape CacheShape::Quantized() const {
  CacheShape shape = *this;
  for (CacheType* type : {&shape.key_type, &shape.value_type}) *type = IsQuantized(*type) ? *type : CacheType::kQ8;
  return shape;
}

size_t CacheShape::page_row_bytes(bool only_host) const {
  size_t bytes = 0;
  for (size_t i = 0; i < layers.size(); ++i)
    bytes += layers[i].kv_heads * (only_host && layers[i].device != nullptr ? Device::kTagsOnly : layout(i)).bytes();
  return bytes;
}

size_t CacheShape::largest_page_bytes() const {
  size_t bytes = 0;
  for (size_t i = 0; i < layers.size(); ++i) bytes = std::max(bytes, layout(i).bytes());
  return bytes;
}

size_t CacheShape::RingBytes(size_t queries, size_t inputs) const {
  size_t floats = 0;
  for (const LayerShape& one : layers) floats += queries * one.query_heads() * one.key_size + inputs * one.input_size;
  return floats * ElementBytes(ring_type());
}

size_t CacheShape::BytesAtMost(size_t entries, std::optional<size_t> tokens, bool as_pages) const {
  size_t bytes = LayerBytesAtMost(*this, {0, layers.size()}, entries, as_pages) + RingBytes(query_ring, input_ring);
  for (const LayerShape& one : layers)
    bytes += has_notes ? one.kv_heads * (entries + kNotesPerPage) * sizeof(EntryNotes) : 0;
  if (!tokens) return bytes;
  const size_t held = std::min(*tokens, 2 * (bounded.window() + kPageEntries) + bounded.pass_tokens) + kPageEntries;
  return bytes + 2 * bounded.recurrent_bytes + LayerBytesAtMost(*this, {layers.size(), stored_layers()}, held, false);
}

IndexedShape::IndexedShape(CacheShape shape) : CacheShape(std::move(shape)) {
  for (size_t index = 0; index < layers.size(); ++index) {
    first_heads.push_back(ids.size());
    for (size_t head = 0; head < layers[index].kv_heads; ++head) ids.push_back({index, head, ids.size()});
  }
}

std::span<const HeadId> IndexedShape::head_ids(LayerRange range) const {
  const size_t end = range.end < layers.size() ? first_heads[range.end] : ids.size();
  return std::span(ids).first(end).subspan(first_heads[range.begin]);
}

size_t FullBytes(std::span<const LayerShape> layers, size_t tokens, const BoundedShape& bounded) {
  const auto bytes = [](const LayerShape& layer) {
    return layer.kv_heads * (layer.key_size + (layer.is_latent ? 0 : layer.value_size)) * ElementBytes(CacheType::kF16);
  };
  size_t total = bounded.recurrent_bytes;
  for (const LayerShape& layer : layers) total += tokens * bytes(layer);
  for (const LayerShape& layer : bounded.sliding) total += std::min(tokens, layer.window) * bytes(layer);
  return total;
}

}  // namespace kvsift

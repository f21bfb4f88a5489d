#include "store/version1.h"

#include "cache/images/image_parts.h"
#include "cache/paged_head_file.h"

namespace kvsift {
namespace {

struct Walk {
  SectionReader found;
  ByteReader in;

  void Take(const std::string& name, size_t count, size_t item_bytes) {
    RequireSound(item_bytes == 0 || count <= in.remaining() / item_bytes, name);
    found.sections[name] = {"", in.offset(), in.offset() + count * item_bytes};
    in.Skip(count * item_bytes);
  }

  size_t Number(const std::string& name, size_t most = kMaxTokens) {
    found.sections[name] = {"", in.offset(), in.offset() + sizeof(uint64_t)};
    return in.Number(most, name);
  }

  /// A count, and then the items.
  size_t Array(const std::string& name, size_t item_bytes) {
    const size_t count = in.Number(in.remaining(), name);
    Take(name, count, item_bytes);
    return count;
  }

  void Images(size_t tokens) {
    for (size_t index = 0, count = Number("images", ImageParts::kMaxParts); index < count; ++index) {
      Array(Cat("image.", index, ".id"), 1);
      Take(Cat("image.", index, ".size"), 3, sizeof(uint64_t));
      Array(Cat("image.", index, ".embeddings"), sizeof(float));
      Array(Cat("image.", index, ".places"), sizeof(PatchPlace));
    }
    for (size_t index = 0, count = Number("tiles", tokens); index < count; ++index) {
      Take(Cat("tile.", index, ".place"), 3, sizeof(uint64_t));
      Array(Cat("tile.", index, ".bmp"), 1);
    }
  }

  void Entries(const std::string& name, const PagedHead& head) {
    Take(name + "positions", head.size, sizeof(int32_t));
    Take(name + "pages", head.bytes() - DivideUp(head.size, kPageEntries) * PageLayout::kMovesOffset, 1);
  }

  void Head(const std::string& name, const PageLayout& layout, bool has_notes) {
    const size_t size = found.Array<uint32_t>(name + "tokens").size();
    Number(name + "prompt_entries");
    const std::vector<uint16_t> channels(std::min(Array(name + "channels", sizeof(uint16_t)), layout.key_size));
    Entries(name, {layout, nullptr, size, nullptr, Number(name + "narrow_pages", size / kPageEntries), channels});
    Entries(name + "original.", {layout, nullptr, Number(name + "original.entries")});
    Take(name + "notes", has_notes ? size : 0, sizeof(EntryNotes));
  }
};

}  // namespace

SectionReader SectionsOfVersion1(const Container& file, std::span<const size_t> kv_heads, const CacheShape* shape) {
  Walk walk{file.sections(), {file.sections().file, file.sections().sections.at("header").end, file.bytes()}};
  walk.Array("pieces.lengths", sizeof(uint16_t));
  walk.Array("pieces.text", 1);
  const size_t tokens = walk.Array("tokens", sizeof(Token));
  if (std::ranges::any_of(walk.found.Array<Token>("tokens"), ImageParts::IsPatch)) walk.Images(tokens);
  const auto for_heads = [&](size_t first, size_t end, const auto& visit) {
    for (size_t layer = first; layer < end; ++layer) {
      for (size_t head = 0; head < (shape != nullptr ? shape->layer(layer).kv_heads : kv_heads[layer]); ++head)
        visit(HeadName(layer, head), layer);
    }
  };
  const auto take_sources = [&](const std::string& name, size_t /*layer*/) {
    walk.Array(name + "tokens", sizeof(uint32_t));
  };
  const size_t layers = shape != nullptr ? shape->layers.size() : kv_heads.size();
  for_heads(0, layers, take_sources);
  if (shape == nullptr) return walk.found;

  const auto take_head = [&](const std::string& name, size_t layer) {
    walk.Head(name, shape->layout(layer), shape->has_notes && layer < layers);
  };
  for_heads(0, layers, take_head);
  for (const std::string ring : {"queries.", "inputs."}) {
    for (size_t layer = 0, rows = walk.Number(ring + "tokens"); layer < layers; ++layer) {
      const LayerShape& one = shape->layers[layer];
      walk.Take(
          Cat(ring, "layer.", layer), rows,
          (ring == "inputs." ? one.input_size : one.query_heads() * one.key_size) * ElementBytes(shape->ring_type()));
    }
  }
  for (size_t index = 0, count = walk.Number("tables"); index < count; ++index) {
    const std::string table = Cat("table.", index, '.');
    walk.Array(table + "key", 1);
    walk.Number(table + "follows_entries");
    walk.Number(table + "end");
    for_heads(0, layers,
              [&](const std::string& name, size_t /*layer*/) { walk.Array(table + name + "floats", sizeof(float)); });
  }
  for_heads(layers, shape->stored_layers(), take_sources);
  for_heads(layers, shape->stored_layers(), take_head);
  // The sliding layers had rings and tables too, all empty.
  walk.Take("unused", shape->bounded.sliding.empty() ? 0 : 3, sizeof(uint64_t));
  for (size_t index = 0, bytes = 0; tokens > 0 && bytes < shape->bounded.recurrent_bytes; ++index)
    bytes += walk.Array(Cat("recurrent.", index), sizeof(float)) * sizeof(float);
  walk.Array("pins", sizeof(TokenRange));
  walk.Array("turn_end", sizeof(Token));
  walk.Array("logits", sizeof(float));
  walk.Array("gates.streams", 1);
  for (const char* name :
       {"gates.are_judged", "text_start", "gathered_from", "uncut_from", "first_position", "next_position"})
    walk.Take(name, 1, sizeof(uint64_t));
  walk.Take("cuts", 4, sizeof(uint64_t));
  RequireSound(walk.in.remaining() == 0, "its length");
  return walk.found;
}

}  // namespace kvsift

#include "runtime/gpu/masks.h"

#include <algorithm>

namespace kvsift {
namespace {

using Halves = std::vector<ggml_fp16_t>;

constexpr ggml_fp16_t kHidden = 0xFC00;  // Minus infinity.
/// A patch starts at an address that any backend can write to.
constexpr size_t kPatchColumns = 32;

bool SeesAhead(const Reader& reader) {
  return reader.item->cache->sees_ahead() && !reader.store->shape().is_always_causal;
}

std::vector<size_t> KeyOf(Readers readers) {
  const LayerShape& shape = readers[0].store->shape();
  std::vector<size_t> key = {shape.window, shape.is_chunked ? 1U : 0U, shape.is_always_causal ? 1U : 0U};
  for (const Reader& reader : readers) {
    const Columns& columns = *reader.columns;
    key.insert(key.end(), {reinterpret_cast<uintptr_t>(reader.item), columns.in_place(), columns.size()});
    key.insert(key.end(), columns.rest().begin(), columns.rest().end());
  }
  return key;
}

/// Which of the readers' columns each of their tokens sees.
class Sight {
 public:
  explicit Sight(Readers readers) : readers_(readers) {
    for (const Reader& reader : readers) {
      common_ = std::min(common_, reader.store->shape().window > 0 ? 0 : reader.first_new());
      if (readers.size() > 1) common_ = std::min(common_, reader.columns->in_place());
    }
    for (const Reader& reader : readers) {
      for (size_t index = common_; index < reader.columns->size(); ++index) {
        const size_t column = (*reader.columns)[index];
        patch_ = {std::min(patch_.begin, RoundDown(column, kPatchColumns)), std::max(patch_.end, column + 1)};
      }
    }
  }

  /// The columns in which they differ.
  SlotRange patch() const { return patch_; }

  /// Each shows those within `range`, whose first is at `row`.
  void ShowCommon(SlotRange range, ggml_fp16_t* row) const {
    const Columns& columns = *readers_[0].columns;
    std::fill_n(row, SaturatingSub(std::min({common_, columns.in_place(), range.end}), range.begin), 0);
    for (size_t index = columns.in_place(); index < common_; ++index) {
      if (columns[index] >= range.begin && columns[index] < range.end) row[columns[index] - range.begin] = 0;
    }
  }
  void ShowOwn(size_t token, SlotRange range, ggml_fp16_t* row) const {
    token += readers_[0].first_token;
    const Reader& reader = *std::prev(std::ranges::upper_bound(readers_, token, {}, &Reader::first_token));
    const Columns& columns = *reader.columns;
    const DraftTree tree = reader.item->tree;
    const size_t own = reader.first_new() + token - reader.first_token;
    // In a tree, it sees what it would if the text were only its path.
    const size_t root = tree.empty() ? own : std::min(own, columns.size() - tree.size());
    const DraftTree::Path path = tree.PathTo(own - root);
    size_t first = common_;
    if (const LayerShape& shape = reader.store->shape(); shape.window > 0) {
      const PagedHead tags = reader.store->Pages(0);
      const size_t reach = shape.RulesFrom(0).Reach(tags.tag(tags.size - (columns.size() - own)).position);
      first = SaturatingSub(root + path.size, reach);
    }
    for (size_t index = first, end = SeesAhead(reader) ? columns.size() : root; index < end; ++index)
      row[columns[index] - range.begin] = 0;
    for (size_t depth = SaturatingSub(first, root); depth < path.size; ++depth)
      row[columns[root + path.nodes.at(depth)] - range.begin] = 0;
  }

 private:
  Readers readers_;
  size_t common_ = kMaxTokens;  // The first entries, which all have and see.
  SlotRange patch_{kMaxTokens, 0};
};

/// What all the tokens see; or all that one sees.
ggml_tensor* Row(GpuGraph& graph, const Sight& sight, const RowShape& shape, std::optional<size_t> token) {
  Halves rows(shape.rows() * shape.stems.size(), kHidden);
  for (size_t head = 0; head < shape.stems.size(); ++head) {
    ggml_fp16_t* columns = &rows[head * shape.rows() + shape.stem_rows];
    std::fill(columns - shape.stems[head], columns, 0);
    sight.ShowCommon({0, shape.columns}, columns);
    if (token) sight.ShowOwn(*token, {0, shape.columns}, columns);
  }
  return graph.Input(GGML_TYPE_F16, {shape.rows(), 1, 1, shape.stems.size()}, std::as_bytes(std::span(rows)));
}

ggml_tensor* Patch(GpuGraph& graph, const Sight& sight, TokenRange tokens) {
  const SlotRange range = sight.patch();
  Halves common(range.size(), kHidden);
  sight.ShowCommon(range, common.data());
  Halves rows(range.size() * tokens.size());
  for (size_t token = tokens.begin; token < tokens.end; ++token) {
    ggml_fp16_t* row = &rows[(token - tokens.begin) * range.size()];
    std::ranges::copy(common, row);
    sight.ShowOwn(token, range, row);
  }
  return graph.Input(GGML_TYPE_F16, {range.size(), tokens.size(), 1, 1}, std::as_bytes(std::span(rows)));
}

}  // namespace

ggml_tensor* Masks::NewColumns(Readers readers) {
  Key key;
  for (const Reader& reader : readers) {
    for (size_t index = reader.first_new(); index < reader.columns->size(); ++index)
      key.push_back((*reader.columns)[index]);
  }
  ggml_tensor*& columns = new_columns_[key];
  if (columns == nullptr) columns = graph_.Indices(std::vector<int32_t>(key.begin(), key.end()));
  return columns;
}

ggml_tensor* Masks::Of(Readers readers, const RowShape& shape, TokenRange tokens) {
  Key key = KeyOf(readers);
  Key mask_key = key;
  mask_key.insert(mask_key.end(),
                  {tokens.size(), tokens.size() == 1 ? tokens.begin : 0, shape.stem_rows, shape.columns});
  mask_key.insert(mask_key.end(), shape.stems.begin(), shape.stems.end());
  Mask& mask = masks_[mask_key];
  if (mask.patched != nullptr && mask.first_token == tokens.begin) return mask.patched;
  mask.first_token = tokens.begin;
  const Sight sight(readers);
  if (tokens.size() == 1) return mask.patched = Row(graph_, sight, shape, tokens.begin);

  const auto count = static_cast<int64_t>(tokens.size());
  const int64_t heads = std::ssize(shape.stems);
  if (mask.repeated == nullptr) {
    ggml_tensor* row = Row(graph_, sight, shape, {});
    mask.repeated = ggml_repeat_4d(graph_, row, row->ne[0], count, 1, heads);
  }
  key.insert(key.end(), {tokens.begin, tokens.end});
  ggml_tensor*& patch = patches_[key];
  if (patch == nullptr) patch = Patch(graph_, sight, tokens);
  const Strides strides = {mask.repeated->nb[1], mask.repeated->nb[2], mask.repeated->nb[3]};
  ggml_tensor* place = graph_.View(mask.repeated, {sight.patch().size(), tokens.size(), 1, shape.stems.size()}, strides,
                                   (shape.stem_rows + sight.patch().begin) * sizeof(ggml_fp16_t));
  mask.patched = graph_.View(mask.repeated, {shape.rows(), tokens.size(), 1, shape.stems.size()}, strides, 0);
  // So that the copy comes first.
  mask.patched->src[0] =
      ggml_cpy(graph_, heads > 1 ? ggml_repeat_4d(graph_, patch, patch->ne[0], count, 1, heads) : patch, place);
  return mask.patched;
}

}  // namespace kvsift

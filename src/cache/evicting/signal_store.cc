#include "cache/evicting/signal_store.h"

#include <cmath>

#include "cache/paged_head_file.h"

namespace kvsift {
namespace {

constexpr float kUnknown = std::numeric_limits<float>::quiet_NaN();

template <typename Width>
std::vector<size_t> RowWidths(const CacheShape& shape, Width width) {
  std::vector<size_t> widths(shape.layers.size());
  std::ranges::transform(shape.layers, widths.begin(), width);
  return widths;
}

size_t QueryWidth(const LayerShape& layer) { return layer.query_heads() * layer.key_size; }

}  // namespace

void SignalTable::Record(size_t head, size_t first, std::span<const float> values) {
  auto& floats = heads[head];
  if (!follows_entries) first = 0;
  floats.PrepareWrite(std::min(first, floats.size()), first + values.size());
  floats.Resize(std::max(floats.size(), first + values.size()), follows_entries ? kUnknown : 0);
  for (size_t i = 0; i < values.size(); ++i) floats[first + i] = follows_entries ? values[i] : floats[i] + values[i];
}

SignalStore::SignalStore(const CacheShape& shape, size_t heads, const std::shared_ptr<PagePool>& pool)
    : queries(pool, shape.ring_type(), shape.query_ring, RowWidths(shape, QueryWidth)),
      inputs(pool, shape.ring_type(), shape.input_ring, RowWidths(shape, &LayerShape::input_size)),
      prompt_entries(heads),
      pool_(pool),
      notes_(shape.has_notes ? heads : 0, PagedArray<EntryNotes, kNotesPerPage>(pool)) {}

size_t SignalStore::bytes() const {
  size_t total = queries.bytes() + inputs.bytes();
  for (const auto& head : notes_) total += head.bytes();
  for (const auto& [key, table] : tables) {
    for (const auto& head : table.heads) total += head.bytes();
  }
  return total;
}

void SignalStore::ResetNotes() {
  for (auto& head : notes_) {
    head.PrepareWrite(0, head.size());
    for (size_t slot = 0; slot < head.size(); ++slot) head[slot] = {};
  }
}

SignalTable& SignalStore::OpenTable(const std::string& key, bool follows_entries) {
  if (!tables.contains(key))
    tables.emplace(
        key, SignalTable{follows_entries, {prompt_entries.size(), PagedArray<float, kTableFloatsPerPage>(pool_)}});
  return tables.at(key);
}

void SignalStore::Reserve(size_t tokens, Recording recording) {
  for (TokenRing* ring : {&queries, &inputs}) recording.rings ? ring->PrepareWrite() : ring->Forget();
  for (auto& head : notes_) head.PrepareWrite(recording.mass ? 0 : head.size(), head.size() + tokens);
}

void SignalStore::Append(size_t tokens, Recording recording) {
  records_mass_ = recording.mass;
  for (TokenRing* ring : {&queries, &inputs}) ring->Advance(recording.rings ? tokens : 0);
  for (auto& head : notes_) head.Resize(head.size() + tokens);
}

void SignalStore::DropNewest(size_t tokens) {
  for (TokenRing* ring : {&queries, &inputs}) ring->Retract(tokens);
  for (auto& head : notes_) head.Resize(head.size() - tokens);
}

void SignalStore::PrepareEdit(HeadId id, const HeadEdit& edit) {
  if (has_notes())
    notes_[id.index].PrepareWrite(edit.scores.empty() ? edit.FirstChanged() : 0,
                                  edit.merges.empty() ? edit.survivors().size() : notes_[id.index].size());
  for (auto& [key, table] : tables) {
    if (table.follows_entries) table.heads[id.index].PrepareWrite(edit.FirstChanged(), table.heads[id.index].size());
  }
}

void SignalStore::Edit(HeadId id, const HeadEdit& edit) {
  for (auto& [key, table] : tables) {
    if (table.follows_entries) table.heads[id.index].Compact(edit.survivors(), edit.FirstChanged());
  }
  if (!has_notes()) return;
  auto& head = notes_[id.index];
  for (const Merge merge : edit.merges) {
    head[merge.into].mass += head[merge.from].mass;
    head[merge.into].tokens += head[merge.from].tokens;
  }
  head.Compact(edit.survivors(), edit.FirstChanged());
  for (size_t slot = 0; !edit.scores.empty() && slot < head.size(); ++slot)
    head[slot].score = edit.scores[edit.survivors()[slot]];
  for (const Merge merge : edit.merges) head[edit.NewSlot(merge.into)].score = kUnknown;
}

void SignalStore::Save(SectionWriter& out, std::span<const HeadId> ids, size_t tokens) const {
  queries.Save(out, "queries.", tokens);
  inputs.Save(out, "inputs.", tokens);
  for (const HeadId id : ids) {
    out.Number(HeadName(id.layer, id.head) + "prompt_entries", prompt_entries[id.index]);
    if (has_notes()) out.Array(HeadName(id.layer, id.head) + "notes", notes_[id.index].Read());
  }
  out.Number("tables", tables.size());
  for (size_t index = 0; const auto& [key, table] : tables) {
    const std::string name = Cat("table.", index++, '.');
    out.Array(name + "key", key);
    out.Number(name + "follows_entries", table.follows_entries ? 1 : 0);
    out.Number(name + "end", table.end);
    for (const HeadId id : ids) out.Array(name + HeadName(id.layer, id.head) + "floats", table.heads[id.index].Read());
  }
}

void SignalStore::Load(const SectionReader& in, std::span<const HeadId> ids, std::span<const size_t> sizes,
                       size_t tokens) {
  queries.Load(in, "queries.", tokens);
  inputs.Load(in, "inputs.", tokens);
  for (const HeadId id : ids) {
    prompt_entries[id.index] = in.Number(HeadName(id.layer, id.head) + "prompt_entries", tokens);
    if (!has_notes()) continue;
    notes_[id.index].PrepareWrite(0, sizes[id.index]);
    notes_[id.index].Resize(sizes[id.index]);
    for (size_t slot = 0;
         const EntryNotes& one : in.Array<EntryNotes>(HeadName(id.layer, id.head) + "notes", sizes[id.index])) {
      RequireSound(std::isfinite(one.mass) && std::isfinite(one.tokens) && one.tokens > 0, "an entry's weight");
      notes(id, slot++) = one;
    }
  }
  for (size_t index = 0; index < in.Number("tables", in.sections.size()); ++index) {
    const std::string name = Cat("table.", index, '.');
    const std::string key = in.Text(name + "key");
    RequireSound(!tables.contains(key), "a table's key");
    SignalTable& table = OpenTable(key, in.Number(name + "follows_entries", 1) == 1);
    table.end = in.Number(name + "end", kMaxTokens);
    for (const HeadId id : ids) {
      const std::vector<float> values = in.Array<float>(name + HeadName(id.layer, id.head) + "floats");
      RequireSound(!table.follows_entries || values.size() <= sizes[id.index], "a table's length");
      table.Record(id.index, 0, values);
    }
  }
}

}  // namespace kvsift

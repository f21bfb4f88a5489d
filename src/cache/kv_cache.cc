#include "cache/kv_cache.h"

#include <algorithm>
#include <utility>

#include "kvsift/error.h"

namespace kvsift {
namespace {

TokenRing QueryRing(const CacheShape& shape, const std::shared_ptr<PagePool>& pool) {
  std::vector<size_t> widths(shape.layers.size());
  std::ranges::transform(shape.layers, widths.begin(),
                         [](const LayerShape& layer) { return layer.query_heads() * layer.key_size; });
  return {pool, shape.window_type(), shape.query_window, widths};
}

TokenRing InputRing(const CacheShape& shape, const std::shared_ptr<PagePool>& pool) {
  std::vector<size_t> widths(shape.layers.size());
  std::ranges::transform(shape.layers, widths.begin(), &LayerShape::input_size);
  return {pool, shape.window_type(), shape.input_window, widths};
}

}  // namespace

void KvCache::Head::FreeSparePages() {
  pages.Truncate(DivideUp(size, kPageEntries));
  notes.Truncate(DivideUp(size, kNotesPerPage));
}

KvCache::KvCache(CacheShape shape, std::shared_ptr<PagePool> pool)
    : shape_(std::move(shape)),
      pool_(std::move(pool)),
      queries_(QueryRing(shape_, pool_)),
      inputs_(InputRing(shape_, pool_)) {
  for (size_t layer = 0; layer < shape_.layers.size(); ++layer) {
    first_head_.push_back(ids_.size());
    for (size_t head = 0; head < shape_.layers[layer].kv_heads; ++head) {
      ids_.push_back({layer, head, ids_.size()});
      heads_.push_back({PageList(pool_, shape_.host_layout(layer).bytes()),
                        PageList(pool_, kNotesPerPage * sizeof(EntryNotes)),
                        PageList(pool_, shape_.layout(layer).bytes())});
    }
    const LayerShape& of_layer = shape_.layers[layer];
    devices_.emplace_back(
        of_layer.device == nullptr
            ? nullptr
            : of_layer.device->Allocate(shape_.layout(layer), std::vector<size_t>(of_layer.kv_heads), pool_));
  }
  if (!shape_.bounded.sliding.empty()) bounded_.sliding.emplace_back(shape_.Sliding(), pool_);
}

size_t KvCache::entries() const {
  size_t count = 0;
  for (const Head& head : heads_) count += head.size;
  return count;
}

std::span<const HeadId> KvCache::head_ids(LayerRange layers) const {
  const size_t end = layers.end < first_head_.size() ? first_head_[layers.end] : ids_.size();
  return std::span(ids_).first(end).subspan(first_head_[layers.begin]);
}

size_t KvCache::mean_entries(LayerRange layers) const {
  size_t count = 0;
  for (const HeadId id : head_ids(layers)) count += heads_[id.index].size;
  return DivideUp(count, head_ids(layers).size());
}

size_t KvCache::longest_head() const { return std::ranges::max_element(heads_, {}, &Head::size)->size; }

size_t KvCache::bytes() const {
  size_t total = 0;
  for (const Head& head : heads_) total += head.pages.bytes() + head.notes.bytes() + head.original.bytes();
  for (const auto& [key, log] : logs_) {
    for (const HeadLog& head : log.heads) total += head.bytes();
  }
  for (const DeviceLayerPtr& layer : devices_) total += layer ? layer->bytes() : 0;
  for (const KvCache& sliding : bounded_.sliding) total += sliding.bytes();
  if (bounded_.recurrent) total += shape_.bounded.recurrent_bytes;
  return total + queries_.bytes() + inputs_.bytes();
}

void KvCache::PrepareNotes(Head& head, size_t begin, size_t end) const {
  if (shape_.has_notes && begin < end) head.notes.PrepareWrite(begin / kNotesPerPage, DivideUp(end, kNotesPerPage));
}

void KvCache::RequireNotTorn() const {
  if (is_torn_) throw Error("the GPU failed while this session's keys were being moved, so its cache is lost.");
}

void KvCache::Extend(size_t tokens, int32_t first_position, Recording recording) {
  RequireNotTorn();
  records_mass_ = recording.mass;
  if (!recording.windows) ForgetWindows();
  size_t layers_grown = 0;
  try {
    for (Head& head : heads_) {
      head.pages.PrepareWrite(head.size / kPageEntries, DivideUp(head.size + tokens, kPageEntries));
      PrepareNotes(head, recording.mass ? 0 : head.size, head.size + tokens);
    }
    if (recording.windows) {
      queries_.PrepareWrite();
      inputs_.PrepareWrite();
    }
    PrepareRecurrent();
    for (; layers_grown < devices_.size(); ++layers_grown) {
      if (devices_[layers_grown]) devices_[layers_grown]->Extend(tokens);
    }
    for (KvCache& sliding : bounded_.sliding) sliding.Extend(tokens, first_position, {});
  } catch (...) {
    for (const DeviceLayerPtr& layer : std::span(devices_).first(layers_grown)) {
      if (layer) layer->DropNewest(tokens);
    }
    Retract(0);
    throw;
  }
  for (const HeadId id : ids_) {
    const PagedHead head = Pages(id);
    for (size_t i = 0; i < tokens; ++i) {
      head.tag(head.size + i) = {static_cast<uint32_t>(tokens_seen_ + i), first_position + static_cast<int32_t>(i)};
      if (shape_.has_notes) Notes(id, head.size + i) = {};
    }
    heads_[id.index].size += tokens;
  }
  tokens_seen_ += tokens;
  if (recording.windows) {
    queries_.Advance(tokens);
    inputs_.Advance(tokens);
  }
}

void KvCache::PlaceNewest(std::span<const int32_t> positions) {
  for (const HeadId id : ids_) {
    const PagedHead head = Pages(id);
    for (size_t i = 0; i < positions.size(); ++i) head.tag(head.size - positions.size() + i).position = positions[i];
  }
  for (KvCache& sliding : bounded_.sliding) sliding.PlaceNewest(positions);
}

void KvCache::Retract(size_t tokens) {
  next_recurrent_ = nullptr;
  for (KvCache& sliding : bounded_.sliding) sliding.Retract(std::min(tokens, sliding.heads_.front().size));
  for (const DeviceLayerPtr& layer : devices_) {
    if (layer) layer->DropNewest(tokens);
  }
  for (Head& head : heads_) {
    head.size -= tokens;
    head.prompt_entries = std::min(head.prompt_entries, tokens_seen_ - tokens);
    head.FreeSparePages();
  }
  tokens_seen_ -= tokens;
  queries_.Retract(tokens);
  inputs_.Retract(tokens);
}

void KvCache::MarkPromptEnd() {
  for (Head& head : heads_) head.prompt_entries = head.size;
}

void KvCache::ForgetWindows() {
  queries_.Forget();
  inputs_.Forget();
}

void KvCache::ResizeWindows(size_t queries, size_t inputs) {
  shape_.query_window = queries;
  shape_.input_window = inputs;
  queries_ = QueryRing(shape_, pool_);
  inputs_ = InputRing(shape_, pool_);
}

void KvCache::DropNotes() {
  shape_.has_notes = false;
  for (Head& head : heads_) head.notes.Truncate(0);
}

void KvCache::ResetNotes() {
  for (const HeadId id : ids_) {
    PrepareNotes(heads_[id.index], 0, heads_[id.index].size);
    for (size_t slot = 0; slot < heads_[id.index].size; ++slot) Notes(id, slot) = {};
  }
}

Log& KvCache::OpenLog(const std::string& key, bool follows_entries) {
  if (!logs_.contains(key)) logs_.emplace(key, Log{follows_entries, 0, {heads_.size(), HeadLog(pool_)}});
  return logs_.at(key);
}

void KvCache::DropLogs(const std::function<bool(const std::string&)>& goes) {
  std::erase_if(logs_, [&](const auto& named) { return goes(named.first); });
}

}  // namespace kvsift

#include "cache/attention/paged_attention.h"

#include <algorithm>

#include "cache/attention/tree_attention.h"
#include "kernels/entries.h"

namespace kvsift {
namespace {

constexpr float kMassUnits = 0x1p40F;

/// A page that a pass writes belongs to one cache alone, so those in common are full.
size_t CommonEntries(const PagedHead& a, const PagedHead& b) {
  const size_t pages = std::min(a.size, b.size) / kPageEntries;
  return (std::mismatch(a.pages, a.pages + pages, b.pages).first - a.pages) * kPageEntries;
}

/// Never shrinks, and grows by more than it must, so that a cache that grows rarely causes an allocation.
template <typename Buffer>
void MakeRoom(Buffer& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(size + size / 8);
}

}  // namespace

void PagedAttention::PlanLayer(size_t layer, size_t threads) {
  const LayerStore& store = members_.front().cache->layer(CacheLayer(layer));
  const LayerShape& shape = store.shape();
  if (!store.is_on_host()) return;
  // Forks read their common pages as one job, which knows only the first one's slots and positions.
  const bool may_share = shape.window == 0 && shape.slopes.empty();
  const bool is_final = layer == final_layer_ && members_.size() == 1 && !RecordsMass(0, layer);
  const size_t idle = layers_[layer].idle_tokens = is_final ? members_[0].tokens - members_[0].predicting : 0;
  loads_.clear();
  for (size_t head = 0; head < shape.kv_heads; ++head) {
    PagedHead before{};
    for (size_t item = 0; item < members_.size(); ++item) {
      const PagedHead pages = members_[item].cache->layer(CacheLayer(layer)).Pages(head);
      // A weight is known only with its whole row, so the entries of a head that records mass are not divided. Nor are
      // those of a window beside a full cache, whose sums must not depend on the threads.
      const bool has_mass = RecordsMass(item, layer);
      const size_t stride = StateStride(pages.layout);
      const bool has_output = HasOutput(item, CacheLayer(layer));
      loads_.push_back({has_output || has_mass ? members_[item].tokens - idle : 0, pages.size, stride,
                        may_share ? CommonEntries(before, pages) : 0, has_mass || members_[item].attends_to_full,
                        SeesAhead(item, shape)});
      const size_t entries = RoundUp(pages.size, kWidestVector);
      const size_t scratch =
          has_mass ? entries + MassScratchFloats(pages.layout, entries) : AttendScratchFloats(pages.layout);
      const size_t paths = members_[item].tree.empty() ? 0 : PathFloats(pages.layout, pages.size);
      worker_floats_ = std::max(worker_floats_, kMaxJobRows * stride + paths + scratch);
      before = pages;
    }
  }
  layers_[layer].plan.Make(loads_, members_.size(), shape.group, threads);
  layers_[layer].next_task = 0;
  MakeRoom(split_states_, layers_[layer].plan.state_floats);
}

void PagedAttention::Begin(std::span<const BatchItem> items, size_t threads) {
  members_.clear();
  mass_offsets_.clear();
  records_inputs_ = records_queries_ = false;
  size_t tokens = 0;
  size_t mass_entries = 0;
  for (const BatchItem& item : items) {
    const EvictingCache& cache = item.cache->heads();
    const SignalStore& signals = cache.signals();
    members_.push_back({item.cache, item.tokens, tokens, mass_offsets_.size(), item.cache->sees_ahead(),
                        lenders_.empty() && signals.records_mass(), item.attends_to_full, 1 + item.drafted, item.tree});
    tokens += item.tokens;
    if (!lenders_.empty()) continue;
    records_inputs_ = records_inputs_ || signals.inputs.recorded() > 0;
    records_queries_ = records_queries_ || signals.queries.recorded() > 0;
    for (size_t index = 0; signals.records_mass() && index < cache.head_ids().size(); ++index) {
      mass_offsets_.push_back(mass_entries);
      mass_entries += cache.Pages(cache.head_ids()[index]).size;
    }
  }
  MakeRoom(mass_, mass_entries);
  std::fill_n(mass_.begin(), mass_entries, 0);
  cut_layers_ = items.front().cache->shape().layers.size();
  layers_.resize(lenders_.empty() ? items.front().cache->shape().stored_layers() : lenders_.size());
  for (size_t layer = 0; layer < layers_.size(); ++layer) PlanLayer(layer, threads);
  MakeRoom(worker_memory_, threads * worker_floats_);
}

void PagedAttention::Write(size_t layer, Rows<const float> rows, Worker worker, EntryWriter write) const {
  const size_t heads = members_.front().cache->shape().layer(layer).kv_heads;
  // A page's keys are interleaved, so two threads in one head would fight over cache lines.
  for (size_t index = worker.index; index < members_.size() * heads; index += worker.count) {
    const Member& member = members_[index / heads];
    for (const LayerStore* store : member.cache->StoresOf(layer)) {
      if (store == nullptr) continue;
      const PagedHead head = store->Pages(index % heads);
      for (size_t token = 0; token < member.tokens; ++token)
        write(head, head.size - member.tokens + token, rows.at(member.first_token + token, index % heads));
    }
  }
}

void PagedAttention::WriteKeys(size_t layer, Rows<const float> keys, Worker worker) const {
  Write(layer, keys, worker, WriteKey);
}

void PagedAttention::WriteValues(size_t layer, Rows<const float> values, Worker worker) const {
  Write(layer, values, worker, WriteValue);
}

void PagedAttention::RecordQueries(size_t layer, Rows<const float> queries, Worker worker) const {
  for (const Member& member : members_) {
    const LayerShape& shape = member.cache->shape().layers[layer];
    const TokenRing& ring = member.cache->heads().signals().queries;
    const size_t first_source = member.cache->tokens_seen() - member.tokens;
    for (size_t token = SaturatingSub(member.tokens, ring.recorded()) + worker.index; token < member.tokens;
         token += worker.count) {
      for (size_t head = 0; head < shape.query_heads(); ++head) {
        ring.Write(layer, first_source + token, head * shape.key_size,
                   {queries.at(member.first_token + token, head), shape.key_size});
      }
    }
  }
}

void PagedAttention::RecordInputs(size_t layer, Rows<const float> inputs) const {
  for (const Member& member : members_) {
    const TokenRing& ring = member.cache->heads().signals().inputs;
    const size_t first_source = member.cache->tokens_seen() - member.tokens;
    for (size_t token = SaturatingSub(member.tokens, ring.recorded()); token < member.tokens; ++token) {
      ring.Write(layer, first_source + token, 0,
                 {inputs.at(member.first_token + token, 0), member.cache->shape().layers[layer].input_size});
    }
  }
}

void PagedAttention::AddMass(size_t item, HeadId head, std::span<const float> mass) {
  const size_t mass_offset = mass_offsets_[members_[item].first_mass_offset + head.index];
  for (size_t slot = 0; slot < mass.size(); ++slot) {
    // Not NaN, which has no whole number; the pass is refused by its logits then.
    const float units = mass[slot] > 0 ? mass[slot] * kMassUnits : 0;
    std::atomic_ref(mass_[mass_offset + slot]).fetch_add(static_cast<int64_t>(units), std::memory_order_relaxed);
  }
}

void PagedAttention::Commit() {
  for (const Member& member : members_) {
    const EvictingCache& cache = member.cache->heads();
    if (!member.records_mass) continue;
    for (const HeadId id : cache.head_ids()) {
      const uint64_t* mass = &mass_[mass_offsets_[member.first_mass_offset + id.index]];
      const float unit = 1 / (kMassUnits * static_cast<float>(cache.shape().layers[id.layer].group));
      for (size_t slot = 0, size = cache.Pages(id).size; slot < size; ++slot)
        cache.signals().notes(id, slot).mass += static_cast<float>(mass[slot]) * unit;
    }
  }
  // A prompt's buffer is sized for the cache before its cut, and would stay resident after it.
  if (members_.front().tokens > 1) mass_ = std::vector<uint64_t>();
}

AttendJob PagedAttention::JobFor(size_t layer, HeadRows rows, Rows<const float> queries) const {
  const Member& member = members_[rows.sequence];
  const LayerShape& shape = member.cache->shape().layer(CacheLayer(layer));
  const PagedHead head = member.cache->layer(CacheLayer(layer)).Pages(rows.head);
  const size_t idle = layers_[layer].idle_tokens;
  AttentionRules rules = shape.RulesFrom(rows.head * shape.group);
  rules.sees_ahead = SeesAhead(rows.sequence, shape);
  return {.head = head,
          .queries = queries.From(member.first_token + idle, rows.head * shape.group),
          .group = shape.group,
          .first_visible = head.size - member.tokens + idle + 1,
          .scale = shape.scale,
          .row_begin = rows.begin,
          .row_end = rows.end,
          .rules = rules,
          .keeps_bits = member.attends_to_full};
}

void PagedAttention::AddRemainders(size_t layer, HeadRows rows, size_t group, size_t first_token,
                                   Rows<float> output) const {
  for (size_t row = rows.begin, item = rows.sequence; row < rows.end; ++row) {
    // The rows may run on into later forks.
    const size_t token = first_token + row / group;
    while (token >= members_[item].first_token + members_[item].tokens) ++item;
    const size_t head = rows.head * group + row % group;
    if (const Remainders* remainders = members_[item].cache->heads().remainders.get())
      remainders->AddTo(layer, head, output.at(token, head));
  }
}

void PagedAttention::Attend(size_t layer, Rows<const float> queries, Rows<float> output, Worker worker) {
  if (RecordsQueries(layer)) RecordQueries(layer, queries, worker);
  Layer& work = layers_[layer];
  float* own_states = worker_memory_.data() + worker.index * worker_floats_;
  const auto finish = [&](HeadRows rows, const float* states, size_t parts) {
    const AttendJob job = JobFor(layer, rows, queries);
    const size_t first_token = members_[rows.sequence].first_token + work.idle_tokens;
    FinishAttention(job, states, parts, output.From(first_token, rows.head * job.group));
    if (layer < cut_layers_ && lenders_.empty()) AddRemainders(layer, rows, job.group, first_token, output);
  };
  // Some models multiply these rows before they drop them, and stray bits could be slow denormals.
  for (size_t token = worker.index; token < work.idle_tokens && HasOutput(0, CacheLayer(layer));
       token += worker.count) {
    const LayerShape& shape = members_[0].cache->shape().layer(CacheLayer(layer));
    for (size_t head = 0; head < shape.query_heads(); ++head)
      std::fill_n(output.at(token, head), shape.value_size, 0.0F);
  }
  for (size_t next = 0; (next = std::atomic_ref(work.next_task)++) < work.plan.tasks.size();) {
    const AttentionTask& task = work.plan.tasks[next];
    const Member& member = members_[task.rows.sequence];
    AttendJob job = JobFor(layer, task.rows, queries);
    job.entry_begin = task.entry_begin;
    job.entry_end = task.entry_end;
    float* scratch = own_states + kMaxJobRows * StateStride(job.head.layout);
    if (RecordsMass(task.rows.sequence, layer)) {
      const std::span mass(scratch, job.entry_end);
      std::ranges::fill(mass, 0.0F);
      AttendWithMass(job, nullptr, scratch + RoundUp(mass.size(), kWidestVector), own_states, mass.data());
      AddMass(task.rows.sequence, member.cache->shape().Id(layer, task.rows.head), mass);
    } else {
      const size_t paths = member.tree.empty() ? 0 : PathFloats(job.head.layout, job.head.size);
      AttendAlongPaths(job, member.tree, scratch, scratch + paths,
                       task.split ? split_states_.data() + task.state_offset : own_states);
    }
    if (!HasOutput(task.rows.sequence, CacheLayer(layer))) continue;
    if (!task.split) {
      finish(task.rows, own_states, 1);
    } else if (AttentionSplit& split = work.plan.splits[*task.split]; --std::atomic_ref(split.tasks_left) == 0) {
      // Whoever finishes a split's last task merges them all, so the team needs no barrier.
      finish(split.rows, split_states_.data() + split.state_offset, split.parts);
    }
  }
}

}  // namespace kvsift

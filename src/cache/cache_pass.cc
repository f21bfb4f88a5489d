#include "cache/cache_pass.h"

#include <algorithm>

#include "kernels/entries.h"

namespace kvsift {
namespace {

constexpr float kMassUnits = 0x1p40F;

}  // namespace

void CachePass::Begin(KvCache& cache, size_t tokens, size_t threads) {
  cache_ = &cache;
  tokens_ = tokens;
  const CacheShape& shape = cache.shape();
  layers_.resize(shape.layers.size());
  const size_t longest = cache.records_mass() ? RoundUp(cache.longest_head(), kWidestVector) : 0;
  mass_.clear();
  mass_offsets_.clear();
  if (cache.records_mass()) {
    mass_.reserve(cache.entries());
    for (const HeadId id : cache.head_ids()) {
      mass_offsets_.push_back(mass_.size());
      mass_.resize(mass_.size() + cache.Pages(id).size);
    }
  }
  size_t split_floats = split_states_.size();
  for (size_t index = 0; index < layers_.size(); ++index) {
    head_sizes_.clear();
    for (size_t head = 0; head < shape.layers[index].kv_heads; ++head) {
      head_sizes_.push_back(cache.Pages(cache.Id(index, head)).size);
    }
    Layer& layer = layers_[index];
    // A weight is known only with its whole row, so heads that record mass are not split.
    layer.plan.Make(head_sizes_, tokens, shape.layers[index].group, cache.records_mass() ? 1 : threads);
    layer.next_task = 0;
    layer.finished_parts.assign(layer.plan.splits, 0);
    const PageLayout layout = shape.layout(index);
    split_floats = std::max(split_floats, layer.plan.state_rows * StateStride(layout));
    const size_t scratch = std::max(AttendScratchFloats(layout), longest + MassScratchFloats(layout, longest));
    worker_floats_ = std::max(worker_floats_, kMaxJobRows * StateStride(layout) + scratch);
  }
  split_states_.resize(split_floats);
  worker_memory_.resize(std::max(worker_memory_.size(), threads * worker_floats_));
}

void CachePass::Write(size_t layer, Rows<const float> rows, Worker worker, EntryWriter write) const {
  // A page's keys are interleaved, so two threads in one head would fight over cache lines.
  for (size_t index = worker.index; index < cache_->shape().layers[layer].kv_heads; index += worker.count) {
    const PagedHead head = cache_->Pages(cache_->Id(layer, index));
    for (size_t token = 0; token < tokens_; ++token) write(head, head.size - tokens_ + token, rows.at(token, index));
  }
}

void CachePass::WriteKeys(size_t layer, Rows<const float> keys, Worker worker) const {
  Write(layer, keys, worker, WriteKey);
}

void CachePass::WriteValues(size_t layer, Rows<const float> values, Worker worker) const {
  Write(layer, values, worker, WriteValue);
}

void CachePass::RecordQueries(size_t layer, Rows<const float> queries, Worker worker) const {
  const LayerShape& shape = cache_->shape().layers[layer];
  const size_t first_source = cache_->tokens_seen() - tokens_;
  for (size_t token = Excess(tokens_, cache_->queries().recorded()) + worker.index; token < tokens_;
       token += worker.count) {
    for (size_t head = 0; head < shape.query_heads(); ++head) {
      cache_->queries().Write(layer, first_source + token, head * shape.key_size,
                              {queries.at(token, head), shape.key_size});
    }
  }
}

void CachePass::RecordInputs(size_t layer, Rows<const float> inputs) const {
  const size_t first_source = cache_->tokens_seen() - tokens_;
  for (size_t token = Excess(tokens_, cache_->inputs().recorded()); token < tokens_; ++token) {
    cache_->inputs().Write(layer, first_source + token, 0,
                           {inputs.at(token, 0), cache_->shape().layers[layer].input_size});
  }
}

void CachePass::AttendAndRecordMass(const AttendJob& job, HeadId id, float* scratch, float* states) {
  float* mass = scratch;
  std::fill_n(mass, job.entry_end, 0.0F);
  AttendWithMass(job, nullptr, scratch + RoundUp(job.entry_end, kWidestVector), states, mass);
  for (size_t slot = 0; slot < job.entry_end; ++slot) {
    // Not NaN, which has no whole number; the pass is refused by its logits then.
    const float units = mass[slot] > 0 ? mass[slot] * kMassUnits : 0;
    std::atomic_ref(mass_[mass_offsets_[id.index] + slot])
        .fetch_add(static_cast<int64_t>(units), std::memory_order_relaxed);
  }
}

void CachePass::Commit() {
  for (size_t index = 0; index < mass_offsets_.size(); ++index) {
    const HeadId id = cache_->head_ids()[index];
    const float unit = 1 / (kMassUnits * static_cast<float>(cache_->shape().layers[id.layer].group));
    for (size_t slot = 0, size = cache_->Pages(id).size; slot < size; ++slot) {
      cache_->Notes(id, slot).mass += static_cast<float>(mass_[mass_offsets_[index] + slot]) * unit;
    }
  }
  // A prompt's buffer is sized for the cache before its cut, and would stay resident after it.
  if (tokens_ > 1) mass_ = std::vector<uint64_t>();
}

void CachePass::Attend(size_t layer, Rows<const float> queries, Rows<float> output, Worker worker) {
  RecordQueries(layer, queries, worker);
  const LayerShape& shape = cache_->shape().layers[layer];
  Layer& work = layers_[layer];
  const size_t stride = StateStride(cache_->shape().layout(layer));
  float* own_states = worker_memory_.data() + worker.index * worker_floats_;
  float* scratch = own_states + kMaxJobRows * stride;
  for (size_t next = 0; (next = std::atomic_ref(work.next_task)++) < work.plan.tasks.size();) {
    const AttentionTask& task = work.plan.tasks[next];
    const PagedHead head = cache_->Pages(cache_->Id(layer, task.head));
    const AttendJob job{.head = head,
                        .queries = queries.FromHead(task.head * shape.group),
                        .group = shape.group,
                        .first_visible = head.size - tokens_ + 1,
                        .scale = shape.scale,
                        .row_begin = task.row_begin,
                        .row_end = task.row_end,
                        .entry_begin = task.entry_begin,
                        .entry_end = task.entry_end};
    float* states = task.parts == 1 ? own_states : split_states_.data() + task.first_state_row * stride;
    if (cache_->records_mass()) {
      AttendAndRecordMass(job, cache_->Id(layer, task.head), scratch, states);
    } else {
      kvsift::Attend(job, scratch, states + task.part * job.rows() * stride);
    }
    // Whoever finishes a split's last part merges them all, so the team needs no barrier.
    if (task.parts == 1 || ++std::atomic_ref(work.finished_parts[task.split]) == task.parts) {
      FinishAttention(job, states, task.parts, output.FromHead(task.head * shape.group));
    }
  }
}

}  // namespace kvsift

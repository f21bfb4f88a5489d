#include "cache/spill/exact_pass.h"

#include <algorithm>
#include <array>
#include <utility>

namespace kvsift {
namespace {

/// With fewer rows than this, one thread keeps up with any disk.
constexpr size_t kLeastWorkerRows = 6;

/// Any number of rows.
void AttendRows(AttendJob job, float* scratch, float* states) {
  for (const size_t end = job.row_end; job.row_begin < end; job.row_begin = job.row_end) {
    job.row_end = std::min(end, job.row_begin + kMaxJobRows);
    Attend(job, scratch, states);
    states += job.rows() * StateStride(job.head.layout);
  }
}

}  // namespace

size_t ExactPass::StateBytes(const CacheShape& shape, size_t tokens) {
  size_t floats = 0;
  for (size_t layer = 0; layer < shape.layers.size(); ++layer)
    floats = std::max(floats, shape.layers[layer].group * StateStride(shape.layout(layer)));
  return RoundUp(tokens * floats * sizeof(float), kSectorBytes);
}

void ExactPass::ListVisits() {
  visits_.clear();
  for (size_t member = 0; member < members_.size(); ++member) {
    size_t first = 0;
    for (const Spill::Extent& extent : members_[member].cache->spill()->extents()) {
      auto visit = std::ranges::find(visits_, extent.segment.get(), &Visit::segment);
      if (visit == visits_.end()) visit = visits_.insert(visit, {extent.segment.get(), first});
      visit->pages = std::max(visit->pages, extent.pages());
      visit->uses.push_back({member, {first, first + extent.entries}});
      first += extent.entries;
    }
  }
  std::ranges::stable_sort(visits_, {}, &Visit::first_token);
}

void ExactPass::CountReads() {
  for (const Visit& visit : visits_) {
    size_t bytes = 0;
    for (const size_t head : heads_) bytes += visit.pages * visit.segment->page_bytes(head);
    for (const Use& use : visit.uses) members_[use.member].cache->disk_read_bytes += bytes / visit.uses.size();
  }
}

void ExactPass::Begin(std::span<const Step> steps, std::span<const PassShare> shares,
                      std::span<const PassShare> borrowing, size_t threads) {
  members_.clear();
  std::array<TokenRange, 2> tokens{};
  for (size_t index = 0; index < shares.size(); ++index) {
    const PassShare& share = shares[index];
    tokens[0] = {tokens[0].end, tokens[0].end + share.tokens};
    tokens[1] = {tokens[1].end, tokens[1].end + (borrowing.empty() ? 0 : borrowing[index].tokens)};
    if (share.is_exact) members_.push_back({share.cache, share.working_set, tokens});
  }
  if (members_.empty()) return;
  steps_ = steps;
  const TokenCache& cache = *members_[0].cache;
  heads_.clear();
  first_heads_.clear();
  for (const Step& step : steps) {
    first_heads_.push_back(heads_.size());
    for (const HeadId id : cache.head_ids({step.layer, step.layer + 1})) heads_.push_back(id.index);
  }
  ListVisits();
  TakeMemory(threads);
  CountReads();
  stream_.Start(heads_.size() * visits_.size(), {buffers_->data(), leavers_.size()},
                std::bind_front(&ExactPass::Locate, this));
}

void ExactPass::TakeMemory(size_t threads) {
  block_entries_ = 0;
  for (const Visit& visit : visits_) block_entries_ = std::max(block_entries_, visit.pages * kPageEntries);
  const TokenCache* widest = members_[0].cache;
  size_t state_bytes = 0;
  size_t scratch = 0;
  for (const Member& member : members_) {
    const CacheShape& shape = member.cache->shape();
    state_bytes += StateBytes(shape, member.tokens[0].size());
    if (member.cache->spill()->buffer_bytes() > widest->spill()->buffer_bytes()) widest = member.cache;
    for (size_t layer = 0; layer < shape.layers.size(); ++layer) {
      const PageLayout layout = shape.layout(layer);
      scratch = std::max({scratch, AttendScratchFloats(layout), MassScratchFloats(layout, block_entries_)});
    }
  }
  worker_floats_ = block_entries_ + RoundUp(scratch, kWidestVector);
  worker_memory_.resize(std::max(worker_memory_.size(), threads * worker_floats_));
  leavers_.assign(widest->spill()->settings().buffers, 0);
  weights_.assign(leavers_.size() * members_.size() * block_entries_, 0);
  states_ = std::make_unique<PageList>(widest->shared_pool(), state_bytes);
  states_->PrepareWrite(0, 1);
  buffers_ = std::make_unique<PageList>(widest->shared_pool(), widest->spill()->buffer_bytes());
  buffers_->PrepareWrite(0, leavers_.size());
}

BlockStream::Block ExactPass::Locate(size_t block) const {
  const Visit& visit = visits_[block % visits_.size()];
  return {visit.segment, heads_[block / visits_.size()], visit.pages};
}

void ExactPass::FetchNewest(size_t step) {
  for (Member& member : members_) {
    const LayerStore& store = member.cache->layer(steps_[step].layer);
    member.fetched.clear();
    for (size_t head = 0; head < store.shape().kv_heads; ++head)
      member.fetched.push_back(store.Newest(head, member.cache->unspilled()));
  }
}

ExactPass::Work ExactPass::WorkOf(size_t index, const Step& step, size_t head, SlotRange rows,
                                  Rows<const float> queries) const {
  const Member& member = members_[index];
  const LayerStore& store = member.cache->layer(step.layer);
  const LayerShape& shape = store.shape();
  auto* states = reinterpret_cast<float*>(states_->data()[0]);
  size_t first_row = 0;
  for (const Member& earlier : std::span(members_).first(index)) {
    const size_t count = earlier.tokens[step.borrows].size() * shape.group;
    first_row += count;
    states += count * StateStride(earlier.cache->shape().layout(step.layer));
  }
  const TokenRange tokens = member.tokens[step.borrows];
  const PagedHead newest = store.is_on_host() ? store.Pages(head) : member.fetched[head].pages;
  AttendJob job{.head = newest,
                .queries = queries.From(tokens.begin, head * shape.group),
                .group = shape.group,
                .first_visible = newest.size - tokens.size() + 1,
                .scale = shape.scale,
                .row_begin = std::min(Excess(rows.begin, first_row), tokens.size() * shape.group),
                .row_end = std::min(Excess(rows.end, first_row), tokens.size() * shape.group),
                .entry_begin = newest.size - member.cache->unspilled(),
                .entry_end = newest.size,
                .rules = shape.RulesFrom(head * shape.group)};
  job.rules.sees_ahead = member.cache->sees_ahead() && !shape.is_always_causal;
  return {job, states + job.row_begin * StateStride(newest.layout)};
}

std::span<float> ExactPass::WeightsOf(size_t block, const Use& use) {
  return {&weights_[(block % leavers_.size() * members_.size() + use.member) * block_entries_], use.tokens.size()};
}

void ExactPass::AttendToBlock(const Work& work, const Use& use, size_t block, std::byte* const* pages, bool votes,
                              float* scratch) {
  const Member& member = members_[use.member];
  AttendJob job = work.job;
  job.head = {work.job.head.layout, pages, use.tokens.size()};
  job.own_head = &work.job.head;
  job.entry_begin = 0;
  job.entry_end = use.tokens.size();
  job.rules.sees_ahead = job.resumes = true;
  if (votes && member.working_set != nullptr)
    job.row_end = std::clamp(Excess(member.tokens[0].size(), kVoters) * job.group, job.row_begin, job.row_end);
  AttendRows(job, scratch, work.states);
  if (job.row_end == work.job.row_end) return;

  // The weights are shares of what the rows have seen so far, so none is below its final value.
  float* states = work.states + job.rows() * StateStride(job.head.layout);
  job.row_begin = std::exchange(job.row_end, work.job.row_end);
  const std::span own(scratch, use.tokens.size());
  std::ranges::fill(own, 0.0F);
  AttendWithMass(job, nullptr, scratch + block_entries_, states, own.data(), Tally::kMaximum);
  const std::scoped_lock lock(mutex_);
  const std::span<float> weights = WeightsOf(block, use);
  std::ranges::transform(weights, own, weights.begin(), [](float a, float b) { return std::max(a, b); });
}

void ExactPass::LeaveBlock(HeadId id, size_t block, std::byte* const* pages, bool votes, size_t workers) {
  {
    const std::scoped_lock lock(mutex_);
    size_t& leavers = leavers_[block % leavers_.size()];
    if (++leavers < workers) return;
    leavers = 0;
  }
  try {
    for (const Use& use : visits_[block % visits_.size()].uses) {
      const Member& member = members_[use.member];
      if (!votes || member.working_set == nullptr || stream_.has_failed()) continue;
      const PagedHead entries{member.cache->shape().layout(id.layer), pages, use.tokens.size()};
      member.working_set->Offer(*member.cache, id, entries, use.tokens.begin, WeightsOf(block, use));
      std::ranges::fill(WeightsOf(block, use), 0.0F);
    }
  } catch (...) {
    stream_.Fail(std::current_exception());
  }
  stream_.Release();
}

void ExactPass::Attend(size_t index, Rows<const float> queries, Rows<float> output, Worker worker) {
  const Step& step = steps_[index];
  const TokenCache& cache = *members_[0].cache;
  const size_t group = cache.shape().layers[step.layer].group;
  size_t all_rows = 0;
  for (const Member& member : members_) all_rows += member.tokens[step.borrows].size() * group;
  const size_t workers = std::min(worker.count, DivideUp(all_rows, kLeastWorkerRows));
  if (worker.index >= workers) return;
  const SlotRange rows{all_rows * worker.index / workers, all_rows * (worker.index + 1) / workers};
  float* scratch = &worker_memory_[worker.index * worker_floats_];

  size_t block = first_heads_[index] * visits_.size();
  for (const HeadId id : cache.head_ids({step.layer, step.layer + 1})) {
    const auto work_of = [&](size_t member) { return WorkOf(member, step, id.head, rows, queries); };
    for (size_t member = 0; member < members_.size(); ++member) {
      const Work work = work_of(member);
      AttendRows(work.job, scratch, work.states);
    }
    for (const Visit& visit : visits_) {
      std::byte* start = stream_.Await(block);
      if (start == nullptr) break;
      std::array<std::byte*, kMaxBlockPages> pages{};
      for (size_t page = 0; page < visit.pages; ++page)
        pages[page] = start + page * visit.segment->page_bytes(id.index);
      for (const Use& use : visit.uses)
        AttendToBlock(work_of(use.member), use, block, pages.data(), !step.borrows, scratch);
      LeaveBlock(id, block++, pages.data(), !step.borrows, workers);
    }
    for (size_t member = 0; member < members_.size(); ++member) {
      const Work work = work_of(member);
      FinishAttention(work.job, work.states, 1,
                      output.From(members_[member].tokens[step.borrows].begin, id.head * group));
    }
  }
}

std::exception_ptr ExactPass::End() {
  if (members_.empty()) return nullptr;
  std::exception_ptr failure = stream_.Stop();
  buffers_.reset();
  states_.reset();
  members_.clear();
  return failure;
}

void ExactPass::Abandon() {
  stream_.Fail(std::make_exception_ptr(Error("the model's graph changed after it was loaded.")));
}

}  // namespace kvsift

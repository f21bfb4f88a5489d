#include "cache/attention/full_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "cache/attention/tree_attention.h"
#include "cache/drafting/working_set.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kSpanPages = kSpanTokens / kPageEntries;
/// A span alone is over before the memory streams at full speed, and before packing the queries has paid.
constexpr size_t kMostPieceSpans = 16;
constexpr size_t kPieceRows = 6 * kMaxJobRows;  // Counted for each span.
/// Fewer rows than this leave the registers idle.
constexpr size_t kLeastTileRows = 12;
/// The voters that show what a working set leaves out.
constexpr size_t kRemainderTokens = 6;

/// The rows of `near`, which is over a whole tail, over these tokens: in `pages`, or if that is null, in the tail.
AttendJob JobOver(TokenRange tokens, std::byte* const* pages, const AttendJob& near, size_t tail_start) {
  AttendJob job = near;
  job.resumes = tokens.begin % kSpanTokens > 0;
  if (pages != nullptr) {
    job.head = {near.head.layout, pages, job.entry_end = tokens.size()};
    job.span = kSpanTokens;
    job.own_head = &near.head;
    job.rules.sees_ahead = true;
  } else {
    job.entry_begin = tokens.begin - tail_start;
    job.entry_end = std::clamp(near.seen_end(near.row_end - 1), job.entry_begin + 1, tokens.end - tail_start);
  }
  return job;
}

}  // namespace

void FullAttention::ListPiece(SlotRange members, TokenRange tokens, bool is_streamed) {
  const size_t part = is_streamed ? streamed_.size() : pins_.size();
  const Piece last = pieces_.empty() ? Piece() : pieces_.back();
  const bool joins = last.members.begin == members.begin && last.members.end == members.end &&
                     last.is_streamed == is_streamed && last.tokens.end == tokens.begin &&
                     last.tokens.size() == last.parts.size() * kSpanTokens && tokens.size() == kSpanTokens &&
                     last.parts.size() < (is_streamed ? std::min(piece_spans_, ring_.count / 4) : piece_spans_);
  if (!joins) pieces_.push_back({members, tokens, is_streamed, {part, part}});
  pieces_.back().tokens.end = tokens.end;
  ++pieces_.back().parts.end;
}

void FullAttention::ListSegment(SlotRange members, const Extent& extent) {
  const Segment& segment = *extent.segment;
  const size_t end = std::min(extent.end(), members_[members.begin].full().tail_start());
  const std::shared_ptr<const Segment::Pages> resident = segment.Pin();
  const size_t resident_end = std::min(end, segment.first() + Segment::Count(*resident) * kPageEntries);
  if (resident_end > segment.first()) {
    ListPiece(members, {segment.first(), resident_end}, false);
    pins_.push_back(resident);
  }
  for (size_t begin = resident_end; begin < end; begin = pieces_.back().tokens.end) {
    const TokenRange tokens{begin, std::min(end, begin + ring_.pages * kPageEntries)};
    ListPiece(members, tokens, true);
    const size_t page = (begin - segment.first()) / kPageEntries;
    streamed_.push_back({pieces_.size() - 1, &segment, {page, page + DivideUp(tokens.size(), kPageEntries)}});
  }
}

void FullAttention::ListPieces() {
  pieces_.clear();
  pins_.clear();
  streamed_.clear();
  // Which entries of which segment a member reads at this place in its list.
  const auto read_at = [&](size_t member, size_t place) -> std::pair<const Segment*, size_t> {
    const FullCache& full = members_[member].full();
    if (place >= full.extents().size()) return {};
    return {full.extents()[place].segment.get(), std::min(full.extents()[place].end(), full.tail_start())};
  };
  size_t places = 0;
  for (const Member& member : members_) places = std::max(places, member.full().extents().size());
  for (size_t place = 0; place < places; ++place) {
    for (size_t first = 0, end = 0; first < members_.size(); first = end) {
      while (end < members_.size() && read_at(end, place) == read_at(first, place)) ++end;
      if (read_at(first, place).first != nullptr) ListSegment({first, end}, members_[first].full().extents()[place]);
    }
  }
  for (size_t index = 0; index < members_.size(); ++index) {
    const FullCache& full = members_[index].full();
    for (size_t begin = full.tail_start(); begin < full.size(); begin = pieces_.back().tokens.end)
      pieces_.push_back({{index, index + 1}, {begin, std::min(full.size(), RoundUp(begin + 1, kSpanTokens))}});
  }
}

void FullAttention::TakeMemory(size_t threads) {
  size_t rows = 0;
  size_t stride = 0;
  size_t scratch = 0;
  piece_spans_ = kMostPieceSpans;
  for (const Member& member : members_) {
    const CacheShape& shape = member.item->cache->shape();
    // Votes go by the spans before.
    if (member.item->working_set != nullptr) piece_spans_ = 1;
    for (size_t layer = 0; layer < shape.layers.size(); ++layer) {
      const PageLayout layout = shape.layout(layer);
      piece_spans_ =
          std::min({piece_spans_, kPieceRows / std::min(kMaxJobRows, pass_tokens_ * shape.layers[layer].group),
                    member.full().size() / kSpanTokens * shape.layers[layer].kv_heads / (8 * threads)});
      rows = std::max(rows, pass_tokens_ * shape.layers[layer].query_heads());
      stride = std::max(stride, StateStride(layout));
      local_floats_ =
          std::max(local_floats_, std::max(kPieceRows, kMostTreeTokens * shape.layers[layer].group) * stride);
      scratch = std::max({scratch, AttendScratchFloats(layout),
                          AttendScratchFloats(member.item->cache->heads().shape().layout(layer)),
                          MassScratchFloats(layout, kSpanTokens)});
      if (!member.item->tree.empty())
        path_floats_ = std::max(path_floats_, PathFloats(layout, member.full().tail_size()));
    }
  }
  worker_floats_ = local_floats_ + kSpanTokens + path_floats_ + RoundUp(scratch, kWidestVector);
  worker_memory_.resize(std::max(worker_memory_.size(), threads * worker_floats_));
  progress_.resize(std::max(progress_.size(), rows));
  if (rows * stride <= state_floats_) return;
  state_floats_ = 0;
  states_ = hwy::AllocateAligned<float>(4 * rows * stride);
  if (!states_) throw std::bad_alloc();
  state_floats_ = rows * stride;
}

void FullAttention::Begin(std::span<const Step> steps, std::span<const BatchItem> items,
                          std::span<const BatchItem> borrowing, size_t threads) {
  members_.clear();
  ring_ = {};
  if (std::ranges::all_of(steps, &Step::is_elsewhere)) return;
  size_t page_bytes = 0;
  std::array<TokenRange, 2> tokens{};
  for (size_t index = 0; index < items.size(); ++index) {
    const BatchItem& item = items[index];
    tokens[0] = {tokens[0].end, tokens[0].end + item.tokens};
    tokens[1] = {tokens[1].end, tokens[1].end + (borrowing.empty() ? 0 : borrowing[index].tokens)};
    if (!item.attends_to_full) continue;
    members_.push_back({&item, tokens});
    page_bytes = std::max(page_bytes, item.cache->shape().largest_page_bytes());
    if (item.buffers.pages * item.buffers.count > ring_.pages * ring_.count) ring_ = item.buffers;
  }
  if (members_.empty()) return;
  pass_tokens_ = tokens[0].end;
  steps_ = steps;
  steps_before_ += steps.size();
  next_tasks_.assign(steps.size(), 0);
  const TokenCache& cache = *members_[0].item->cache;
  heads_before_.assign(1, 0);
  for (const Step& step : steps)
    heads_before_.push_back(heads_before_.back() + (step.is_elsewhere ? 0 : cache.shape().layers[step.layer].kv_heads));
  TakeMemory(threads);
  ListPieces();
  if (streamed_.empty()) return;
  // The buffers may move more segments to disk, so nothing is pinned while they are made.
  pins_.clear();
  PageList& buffers = buffers_.emplace(cache.ledger(), Segment::BufferBytes(ring_.pages, page_bytes));
  buffers.PrepareWrite(0, ring_.count);
  ListPieces();
  for (const StreamedPart& part : streamed_) {
    const Piece& piece = pieces_[part.piece];
    size_t bytes = 0;
    for (size_t step = 0; step < steps.size(); ++step)
      bytes +=
          (heads_before_[step + 1] - heads_before_[step]) * part.segment->shape().layout(steps[step].layer).bytes();
    for (const Member& member : std::span(members_).subspan(piece.members.begin, piece.members.size()))
      member.item->cache->disk_read_bytes += part.pages.size() * bytes / piece.members.size();
  }
  stream_.Start(heads_before_.back() * streamed_.size(), {buffers.data(), ring_.count},
                std::bind_front(&FullAttention::Locate, this));
}

// Blocks go by step, then by piece, by head, and then by part.
BlockStream::Block FullAttention::Locate(size_t block) const {
  const size_t step = std::ranges::upper_bound(heads_before_, block / streamed_.size()) - heads_before_.begin() - 1;
  const size_t heads = heads_before_[step + 1] - heads_before_[step];
  const size_t own = block - heads_before_[step] * streamed_.size();
  const SlotRange parts = pieces_[streamed_[own / heads].piece].parts;
  const size_t within = own - parts.begin * heads;
  const StreamedPart& part = streamed_[parts.begin + within % parts.size()];
  return {part.segment, part.segment->shape().Id(steps_[step].layer, within / parts.size()), part.pages};
}

std::pair<SlotRange, size_t> FullAttention::RowsOf(const Step& step, const Member& member) const {
  const LayerStore& tail = member.full().tail(step.layer);
  const TokenRange tokens = member.tokens[step.borrows];
  const bool votes = member.item->working_set != nullptr && !step.borrows;
  const size_t voters =
      votes ? std::min(std::clamp(1 + member.item->drafted, kVoters, kMostTreeTokens), tokens.size()) : 0;
  size_t count = step.is_final ? std::max(voters, 1 + member.item->drafted) : tokens.size();
  if (!tail.is_on_host()) count = 0;
  const size_t group = tail.shape().group;
  return {{(tokens.end - count) * group, tokens.end * group}, (tokens.end - std::min(voters, count)) * group};
}

template <typename Visit>
void FullAttention::ForEachTask(const Context& context, const Piece& piece, HeadId head, const Visit& visit) const {
  // A job knows the positions of only one sequence's tokens.
  const bool may_join = members_[0].full().tail(head.layer).shape().slopes.empty();
  for (size_t first = piece.members.begin, last = first; first < piece.members.end; first = ++last) {
    auto [rows, voters] = RowsOf(context.step, members_[first]);
    for (; may_join && voters == rows.end && last + 1 < piece.members.end; ++last) {
      const auto [more, more_voters] = RowsOf(context.step, members_[last + 1]);
      if (more.begin != rows.end) break;
      rows.end = more.end;
      voters = more_voters;
    }
    for (size_t row = rows.begin; row < voters; row += context.tile_rows)
      visit(Task{piece, head, first, {row, std::min(voters, row + context.tile_rows)}, false});
    if (voters < rows.end) visit(Task{piece, head, last, {voters, rows.end}, true});
  }
}

AttendJob FullAttention::JobOf(const Context& context, const Task& task) const {
  const Member& member = members_[task.member];
  const TokenCache& cache = *member.item->cache;
  const LayerStore& store = member.full().tail(task.head.layer);
  const LayerShape& shape = store.shape();
  const PagedHead tail = store.Pages(task.head.head);
  // Tokens count from the pass's first, so this may wrap, and comes right again for the member's own.
  AttendJob job{.head = tail,
                .queries = context.queries.From(0, task.head.head * shape.group),
                .group = shape.group,
                .first_visible = tail.size - member.tokens[context.step.borrows].end + 1,
                .scale = shape.scale,
                .row_begin = task.rows.begin,
                .row_end = task.rows.end,
                .entry_begin = 0,
                .entry_end = tail.size,
                .rules = shape.RulesFrom(task.head.head * shape.group),
                .keeps_bits = true};
  job.rules.sees_ahead = cache.sees_ahead() && !shape.is_always_causal;
  return job;
}

size_t FullAttention::StateOffset(const Context& context, const Task& task) const {
  const LayerShape& shape = members_[0].full().tail(task.head.layer).shape();
  size_t offset = task.head.head * RoundDown(state_floats_ / shape.kv_heads, kWidestVector);
  for (const Member& member : members_) {
    const TokenRange tokens = member.tokens[context.step.borrows];
    const size_t rows =
        std::min(tokens.size() * shape.group, SaturatingSub(task.rows.begin, tokens.begin * shape.group));
    offset += rows * StateStride(member.item->cache->shape().layout(task.head.layer));
  }
  return offset;
}

void FullAttention::AwaitRows(const Context& context, const Task& task, size_t end) {
  const size_t first = task.head.head * pass_tokens_ * members_[0].full().tail(task.head.layer).shape().group;
  for (size_t row = task.rows.begin; end > 0 && row < task.rows.end; ++row) {
    while (std::atomic_ref(progress_[first + row]) < ((steps_before_ + context.index) << 32 | end))
      std::this_thread::yield();
  }
}

void FullAttention::AddSpan(const AttendJob& job, size_t token, const float* states, float* sum) {
  if (token < kSpanTokens) {
    std::copy_n(states, job.rows() * StateStride(job.head.layout), sum);
  } else {
    MergeStates(job.head.layout, job.rows(), states, sum);
  }
}

void FullAttention::Run(const Context& context, const Task& task, std::byte* const* pages) {
  const Member& member = members_[task.member];
  const TokenRange tokens = task.piece.tokens;
  const size_t tail_start = member.full().tail_start();
  const AttendJob near = JobOf(context, task);
  const PageLayout& layout = near.head.layout;
  const bool is_last = pages == nullptr && tokens.end == member.full().size();
  const bool starts_span = tokens.begin % kSpanTokens == 0;
  float* sum = &states_[StateOffset(context, task)];
  float* open = sum + state_floats_;
  float* newest = open + state_floats_;
  float* prior = newest + state_floats_;
  float* states = starts_span ? context.memory : open;
  const std::span weights(context.memory + local_floats_, std::min(tokens.size(), kSpanTokens));
  const size_t floats = task.rows.size() * StateStride(layout);
  const size_t spans = DivideUp(tokens.size(), kSpanTokens);
  float* paths = weights.data() + kSpanTokens;
  float* scratch = paths + path_floats_;

  AttendJob job = JobOver(tokens, pages, near, tail_start);
  const DraftTree tree = pages == nullptr ? member.item->tree : DraftTree();
  // A weight is taken as a share of the tail, its own span and the waves before, so none is below its final value.
  const bool votes = task.votes && pages != nullptr;
  const size_t wave_start =
      votes && tokens.begin > 0 ? RoundDown(tokens.begin - kSpanTokens, context.wave) + kSpanTokens : 0;
  AwaitRows(context, task, starts_span ? wave_start : tokens.begin);
  if (votes && tokens.begin == 0) AttendAlongPaths(near, {}, paths, scratch, newest);
  if (votes) {
    job.priors = tokens.begin < kSpanTokens ? newest : prior;
    std::ranges::fill(weights, 0.0F);
    AttendWithMass(job, nullptr, scratch, states, weights.data(), Tally::kMaximum);
  } else {
    AttendAlongPaths(job, tree, paths, scratch, states);
  }

  AwaitRows(context, task, tokens.begin);
  if (!is_last && tokens.end % kSpanTokens > 0) {
    if (starts_span) std::copy_n(states, floats, open);
  } else {
    AddSpan(job, tokens.begin, states, sum);
  }
  for (size_t span = 1; span < spans; ++span) MergeStates(layout, job.rows(), states + span * floats, sum);
  if (votes && tokens.end >= kSpanTokens && (tokens.end - kSpanTokens) % context.wave == 0)
    MergeStates(layout, job.rows(), sum, std::copy_n(newest, floats, prior) - floats);
  if (is_last) FinishAttention(near, sum, 1, context.output.From(0, task.head.head * job.group));

  const EvictingCache& heads = member.item->cache->heads();
  if (votes) member.item->working_set->Offer(heads, task.head, job.head, tokens.begin, weights);
  if (task.votes && is_last) FinishVoting(context, task, near, sum);
}

void FullAttention::FinishVoting(const Context& context, const Task& task, const AttendJob& job,
                                 const float* sums) const {
  const Member& member = members_[task.member];
  const EvictingCache& heads = member.item->cache->heads();
  member.item->working_set->OfferTail(heads, task.head, job.head, member.full().tail_start(), member.item->tokens);
  if (heads.remainders) NoteRemainders(context, task, job, sums);
}

void FullAttention::NoteRemainders(const Context& context, const Task& task, AttendJob job, const float* sums) const {
  const BatchItem& item = *members_[task.member].item;
  const PagedHead full = job.head;
  job.head = item.cache->heads().Pages(task.head);
  job.first_visible += job.head.size - full.size;
  job.entry_end = job.head.size;
  // A draft's first tokens are the likeliest to be right; a prompt's last are nearest to the reply.
  const size_t tokens = std::min(kRemainderTokens, job.rows() / job.group);
  job.row_begin = item.drafted > 0 ? job.row_begin : job.row_end - tokens * job.group;
  job.row_end = job.row_begin + tokens * job.group;
  Remainders& remainders = *item.cache->heads().remainders;
  const size_t first_head = task.head.head * job.group;
  for (size_t head = 0; head < job.group; ++head) remainders.Fade(task.head.layer, first_head + head, tokens);
  float* scratch = context.memory + local_floats_ + kSpanTokens + path_floats_;
  AttendAlongPaths(job, {}, nullptr, scratch, context.memory);
  for (size_t row = job.row_begin; row < job.row_end; ++row) {
    const float* state = context.memory + (row - job.row_begin) * StateStride(job.head.layout);
    AttendJob one = job;
    one.row_end = (one.row_begin = row) + 1;
    FinishAttention(one, state, 1, {scratch, 0, 0});
    const float whole = LogTotal(full.layout, sums + (row - task.rows.begin) * StateStride(full.layout));
    const size_t head = first_head + row % job.group;
    remainders.Note(task.head.layer, head, context.output.at(row / job.group, head), scratch,
                    std::min(std::exp2(LogTotal(job.head.layout, state) - whole), 1.0F));
  }
}

void FullAttention::RunOrSkip(const Context& context, const Task& task) {
  const Piece& piece = task.piece;
  const LayerShape& shape = members_[0].full().tail(task.head.layer).shape();
  const size_t block = heads_before_[context.index] * streamed_.size() + piece.parts.begin * shape.kv_heads +
                       task.head.head * piece.parts.size();
  std::array<std::byte*, kMostPieceSpans * kSpanPages> pages;
  for (size_t index = 0; index < piece.parts.size(); ++index) {
    if (!piece.is_streamed) {
      const PageList& held = (*pins_[piece.parts.begin + index])[task.head.index];
      std::copy_n(held.data(), held.size(), &pages[index * kSpanPages]);
    } else if (std::byte* first = stream_.Await(block + index)) {
      const StreamedPart& part = streamed_[piece.parts.begin + index];
      for (size_t page = 0; page < part.pages.size(); ++page)
        pages[index * kSpanPages + page] = first + page * part.segment->page_bytes(task.head);
    }
  }
  try {
    if (!stream_.has_failed()) Run(context, task, piece.parts.size() > 0 ? pages.data() : nullptr);
  } catch (...) {
    stream_.Fail(std::current_exception());
  }
  AwaitRows(context, task, piece.tokens.begin);
  for (size_t row = task.rows.begin; row < task.rows.end; ++row) {
    std::atomic_ref(progress_[task.head.head * pass_tokens_ * shape.group + row])
        .store((steps_before_ + context.index) << 32 | piece.tokens.end, std::memory_order_release);
  }
  if (!piece.is_streamed) return;
  size_t rows = 0;
  for (size_t member = piece.members.begin; member < piece.members.end; ++member)
    rows += RowsOf(context.step, members_[member]).first.size();
  for (size_t index = 0; index < piece.parts.size(); ++index) stream_.Release(block + index, task.rows.size(), rows);
}

void FullAttention::Attend(size_t index, Rows<const float> queries, Rows<float> output, Worker worker) {
  if (members_.empty()) return;
  const Step& step = steps_[index];
  const IndexedShape& shape = members_[0].item->cache->shape();
  const LayerShape& layer = shape.layers[step.layer];
  // Where entries are few, or come a little at a time, the rows must keep the threads busy.
  const size_t tasks = layer.kv_heads * (ring_.pages < kSpanPages && buffers_ ? 1 : pieces_.size());
  const size_t rows = RoundUp(DivideUp(pass_tokens_ * layer.group, DivideUp(2 * worker.count, tasks)), kLeastTileRows);
  const Context context{index,
                        step,
                        queries,
                        output,
                        &worker_memory_[worker.index * worker_floats_],
                        std::min(rows, kMaxJobRows),
                        DivideUp(worker.count, layer.kv_heads) * kSpanTokens};
  // Some models multiply the other rows before they drop them, and stray bits could be slow denormals.
  for (size_t member = worker.index; step.is_final && member < members_.size(); member += worker.count) {
    const SlotRange attending = RowsOf(step, members_[member]).first;
    for (size_t token = members_[member].tokens[step.borrows].begin;
         attending.size() > 0 && token * layer.group < attending.begin; ++token) {
      for (size_t head = 0; head < layer.query_heads(); ++head)
        std::fill_n(output.at(token, head), layer.value_size, 0.0F);
    }
  }
  // Every thread goes through the same list. A task waits only for earlier ones, which other threads have taken.
  const std::atomic_ref next(next_tasks_[index]);
  size_t taken = next++;
  size_t number = 0;
  for (const Piece& piece : pieces_) {
    for (const HeadId head : shape.head_ids({step.layer, step.layer + 1})) {
      ForEachTask(context, piece, head, [&](const Task& task) {
        if (number++ != taken) return;
        RunOrSkip(context, task);
        taken = next++;
      });
    }
  }
}

std::exception_ptr FullAttention::End() {
  std::exception_ptr failure = stream_.Stop();
  pins_.clear();
  buffers_.reset();
  members_.clear();
  return failure;
}

void FullAttention::Abandon() {
  stream_.Fail(std::make_exception_ptr(Error("the model's graph changed after it was loaded.")));
}

}  // namespace kvsift

#pragma once
#include <algorithm>
#include <cstddef>

#include "kernels/page_layout.h"

namespace kvsift {

/// The most rows of one job. They share each pass over the entries.
inline constexpr size_t kMaxJobRows = 96;

/// Vectors of floats by token and head. Strides count floats.
template <typename Float>
struct Rows {
  Float* data;
  size_t token_stride;
  size_t head_stride;

  Float* at(size_t token, size_t head) const { return data + token * token_stride + head * head_stride; }
  Rows From(size_t token, size_t head) const { return {at(token, head), token_stride, head_stride}; }
};

/// What some models add to plain causal attention. The lists have a float for each query head of the group.
struct AttentionRules {
  size_t window = 0;              // Above 0, a token sees only this many entries up to its own.
  float soft_cap = 0;             // Above 0, logits become cap * tanh(logit / cap).
  const float* slopes = nullptr;  // ALiBi: what a logit loses per position of distance.
  const float* sinks = nullptr;   // A logit that takes its share of the softmax, and has no value.
  bool is_chunked = false;        // The window starts anew at each position that is a multiple of it.
  bool sees_ahead = false;        // A token sees all the later entries too.

  /// How many entries up to its own a token sees, given a window.
  size_t Reach(int32_t position) const { return is_chunked ? static_cast<size_t>(position) % window + 1 : window; }
};

/// Causal attention of some queries over part of one KV head. Row r is query head `r % group` of token `r / group`.
struct AttendJob {
  PagedHead head;
  Rows<const float> queries;
  size_t group;
  size_t first_visible;  // Token t sees the first `first_visible + t` entries.
  float scale;
  size_t row_begin;
  size_t row_end;
  size_t entry_begin;
  size_t entry_end;
  AttentionRules rules = {};
  bool resumes = false;                 // The states hold the rows' attention over other entries already.
  const PagedHead* own_head = nullptr;  // Where the tokens' own slots are, if not in `head`.
  const float* priors = nullptr;        // States over other entries, which count in a mass's total.
  size_t span = SIZE_MAX;               // Attend gives states for each so many entries, which are whole blocks.
  bool keeps_bits = false;              // A row's result must not depend on how many there are, which rules out AMX.

  size_t rows() const { return row_end - row_begin; }
  size_t own_slot(size_t row) const { return first_visible + row / group - 1; }
  size_t first_seen(size_t row) const {
    return std::max(entry_begin, rules.window == 0 ? 0 : SaturatingSub(own_slot(row) + 1, rules.Reach(position(row))));
  }
  size_t seen_end(size_t row) const { return rules.sees_ahead ? entry_end : std::min(entry_end, own_slot(row) + 1); }
  int32_t position(size_t row) const { return (own_head != nullptr ? *own_head : head).tag(own_slot(row)).position; }
};

/// A row's unfinished attention is its weighted sum of values, then a vector that adds up to its sum of weights,
/// and then its highest logit.
constexpr size_t StateStride(const PageLayout& layout) { return layout.value_stride() + 2 * kWidestVector; }

size_t AttendScratchFloats(const PageLayout& layout);

/// Writes `job.rows()`, at most kMaxJobRows, states. Allocates nothing.
void Attend(const AttendJob& job, float* scratch, float* states);

/// Merges the states of `parts` jobs that split the same rows' entries and lie one after another, and writes the
/// attention output of each row.
void FinishAttention(const AttendJob& job, const float* states, size_t parts, Rows<float> output);

/// The logarithm, in base 2, of the sum of a state's exponentials.
float LogTotal(const PageLayout& layout, const float* state);

/// Adds the states of some rows to those of the same rows over other entries.
void MergeStates(const PageLayout& layout, size_t rows, const float* states, float* into);

size_t MassScratchFloats(const PageLayout& layout, size_t entries);

enum class Tally : uint8_t { kSum, kMaximum };

/// Tallies in `mass[j]` each row's attention weight on entry j, times its token's factor if `token_factors` is not
/// null. Unless `states` is null, it also does the work of Attend, so the mass is a by-product. The job starts at entry
/// 0 and may have any number of rows. Allocates nothing.
void AttendWithMass(const AttendJob& job, const float* token_factors, float* scratch, float* states, float* mass,
                    Tally tally = Tally::kSum);

/// The instruction set that the kernels run on, such as "AVX2".
const char* KernelTarget();

}  // namespace kvsift

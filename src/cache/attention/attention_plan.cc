#include "cache/attention/attention_plan.h"

#include <algorithm>
#include <functional>

#include "kernels/attend.h"

namespace kvsift {
namespace {

constexpr size_t kTasksPerThread = 6;

/// Below this, merging a part costs more than sharing the work saves.
constexpr size_t kMinPartEntries = 4 * kPageEntries;

}  // namespace

size_t AttentionPlan::PartsFor(size_t rows, size_t entries) const {
  return std::min(DivideUp(rows * entries, fair_cost_), DivideUp(entries, kMinPartEntries));
}

void AttentionPlan::OpenSplit(HeadRows rows, size_t parts, size_t row_floats) {
  splits.push_back({rows, parts, state_floats});
  state_floats += parts * rows.size() * row_floats;
}

void AttentionPlan::AddParts(HeadRows rows, size_t begin, size_t end, size_t parts, size_t first_row,
                             size_t row_floats) {
  AttentionSplit& split = splits.back();
  const size_t pages = DivideUp(end - begin, kPageEntries);
  const auto start_of = [&](size_t part) { return std::min(end, begin + pages * part / parts * kPageEntries); };
  for (size_t part = 0; part < parts; ++part) {
    const size_t offset = split.state_offset + (first_row + part * split.rows.size()) * row_floats;
    tasks.push_back({rows, start_of(part), start_of(part + 1), splits.size() - 1, offset});
  }
  split.tasks_left += parts;
}

void AttentionPlan::AddAlone(HeadRows rows, const HeadLoad& load, size_t most_rows) {
  for (size_t row = 0; row < rows.end; row += most_rows) {
    const HeadRows some{rows.sequence, rows.head, row, std::min(rows.end, row + most_rows)};
    const size_t entries = load.sees_ahead ? load.entries : load.entries - load.tokens + DivideUp(some.end, group_);
    const size_t parts = load.is_indivisible ? 1 : PartsFor(some.size(), entries);
    if (parts == 1) {
      tasks.push_back({some, 0, entries});
    } else {
      OpenSplit(some, parts, load.state_floats);
      AddParts(some, 0, entries, parts, 0, load.state_floats);
    }
  }
}

/// All the members' rows pass over the shared entries at once, and then each member's over its own.
void AttentionPlan::AddTogether(HeadRows rows, std::span<const HeadLoad> members, size_t shared) {
  const size_t row_floats = members.front().state_floats;
  const size_t shared_parts = PartsFor(rows.size(), shared);
  size_t own_parts = 1;
  for (const HeadLoad& load : members)
    own_parts = std::max(own_parts, PartsFor(load.tokens * group_, load.entries - shared));
  OpenSplit(rows, shared_parts + own_parts, row_floats);
  AddParts(rows, 0, shared, shared_parts, 0, row_floats);
  size_t first_row = shared_parts * rows.size();
  for (size_t i = 0; i < members.size(); ++i) {
    const HeadRows own{rows.sequence + i, rows.head, 0, members[i].tokens * group_};
    AddParts(own, shared, members[i].entries, own_parts, first_row, row_floats);
    first_row += own.size();
  }
}

void AttentionPlan::Make(std::span<const HeadLoad> loads, size_t sequences, size_t group, size_t threads) {
  tasks.clear();
  splits.clear();
  state_floats = 0;
  group_ = group;
  size_t total_cost = 0;
  for (const HeadLoad& load : loads) total_cost += load.tokens * group * load.entries;
  fair_cost_ = threads == 1 ? total_cost : DivideUp(total_cost, threads * kTasksPerThread);
  for (size_t first = 0, end = 0; first < loads.size(); first = end) {
    const HeadLoad& load = loads[first];
    HeadRows rows{first % sequences, first / sequences, 0, load.tokens * group};
    size_t shared = load.entries;
    for (end = first + 1; end % sequences != 0; ++end) {
      const HeadLoad& next = loads[end];
      const size_t more_rows = next.tokens * group;
      // A sequence that shares far less than the others would take their gain away.
      const size_t least_shared = std::max(kMinPartEntries, end > first + 1 ? shared / 2 : 0);
      if (load.is_indivisible || next.is_indivisible || next.shared < least_shared ||
          rows.end + more_rows > kMaxJobRows)
        break;
      shared = std::min(shared, next.shared);
      rows.end += more_rows;
    }
    if (end > first + 1) {
      AddTogether(rows, loads.subspan(first, end - first), shared);
    } else {
      // Where the entries cannot be divided, the rows are, so that few heads still keep all the threads busy.
      const size_t most_rows = load.is_indivisible ? DivideUp(rows.end * loads.size(), threads) : kMaxJobRows;
      AddAlone(rows, load, std::min(most_rows, kMaxJobRows));
    }
  }
  std::ranges::sort(tasks, std::greater(), &AttentionTask::cost);
}

}  // namespace kvsift

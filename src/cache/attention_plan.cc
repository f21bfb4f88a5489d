#include "cache/attention_plan.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "kernels/attend.h"

namespace kvsift {
namespace {

constexpr size_t kTasksPerThread = 6;

/// Below this, merging a part costs more than sharing the work saves.
constexpr size_t kMinPartEntries = 4 * kPageEntries;

}  // namespace

void AttentionPlan::Make(std::span<const size_t> head_sizes, size_t tokens, size_t group, size_t threads) {
  tasks.clear();
  splits = 0;
  state_rows = 0;
  const size_t rows = tokens * group;
  const size_t total_cost = rows * std::accumulate(head_sizes.begin(), head_sizes.end(), size_t{0});
  const size_t fair_cost = threads == 1 ? total_cost : DivideUp(total_cost, threads * kTasksPerThread);
  for (size_t head = 0; head < head_sizes.size(); ++head) {
    for (size_t row = 0; row < rows; row += kMaxJobRows) {
      const size_t row_end = std::min(rows, row + kMaxJobRows);
      const size_t entries = head_sizes[head] - tokens + DivideUp(row_end, group);
      const size_t wanted_parts = DivideUp((row_end - row) * entries, fair_cost);
      const size_t length = std::max(kMinPartEntries, RoundUp(DivideUp(entries, wanted_parts), kPageEntries));
      const size_t parts = DivideUp(entries, length);
      for (size_t part = 0; part < parts; ++part) {
        tasks.push_back({head, row, row_end, part * length, std::min(entries, (part + 1) * length), part, parts, splits,
                         state_rows});
      }
      if (parts > 1) {
        ++splits;
        state_rows += parts * (row_end - row);
      }
    }
  }
  std::ranges::sort(tasks, std::greater(), &AttentionTask::cost);
}

}  // namespace kvsift

// What the forms of a report have in common.
#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/eval.h"

namespace kvsift {

/// The rows of one task at one length.
struct TaskColumn {
  std::string title;
  std::vector<const EvalRow*> rows;  // One per set-up, the full cache first.

  bool is_score() const { return rows[0]->rouge_l.has_value(); }
};

/// The mean comes first, under its task's name if it has only one.
std::vector<TaskColumn> ColumnsOf(const EvalReport& report);

/// A heading, and then a line per set-up.
std::vector<std::vector<std::string>> SummaryCells(const EvalReport& report);

std::string Decimal(double value, int decimals);
/// The first line is the heading.
std::string MarkdownTable(std::vector<std::vector<std::string>> lines);
std::string SvgImage(size_t width, size_t height, std::string_view style, std::string_view content);

/// A small panel for each method: its quality against its memory, beside the full cache and the stock baselines.
std::string DrawCurves(const TaskColumn& column);
std::string DrawPage(const EvalReport& report);

}  // namespace kvsift

#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "eval/tasks/sample.h"

namespace kvsift {

/// Reads JSONL, or one JSON array, with LongBench's fields. Lines with the same context become one sample. `path` names
/// the task where a line does not, and `answer_prefix` serves likewise. Throws InputError with the number of the first
/// bad line.
std::vector<SampleSource> ParseDataset(std::string_view text, const std::string& path,
                                       const std::string& answer_prefix);

/// A line for each question, as ParseDataset reads it.
std::string DatasetLines(const Sample& sample);

}  // namespace kvsift

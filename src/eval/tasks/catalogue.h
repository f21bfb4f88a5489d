#pragma once
#include <functional>
#include <vector>

#include "eval/tasks/sample.h"
#include "kvsift/eval.h"

namespace kvsift {

/// The tokens that a sample takes, with its longest question and that one's answer.
using SampleSizer = std::function<size_t(const Sample&)>;

/// Throws InputError for an unknown task, or one whose corpus is not given.
void ValidateTasks(const TaskOptions& options);

/// The generated samples, in rounds of one from each task, so that a run cut short has some of all.
/// Throws InputError for a bad corpus; a source throws it if its length is too short for its task.
std::vector<SampleSource> GeneratedSamples(const TaskOptions& options, const SampleSizer& size_of);

}  // namespace kvsift

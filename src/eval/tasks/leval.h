// The rows of L-Eval (arXiv 2307.11088): a document as "input", with lists of "instructions" and "outputs".
#pragma once
#include "eval/tasks/fields.h"

namespace kvsift {

bool IsLEval(const Fields& row);

/// Its questions, with LongBench's fields. A row that is marked for a judge has none, as in L-Eval's own scoring.
/// Throws InputError.
std::vector<Fields> LEvalQuestions(const Fields& row, const std::string& task);

}  // namespace kvsift

#pragma once
#include <string_view>
#include <vector>

#include "eval/tasks/unicode.h"

namespace kvsift {

double MultisetF1(Words answer, Words reference);

/// The F score of the Python package `rouge`, which counts distinct words: those in the longest common subsequence of
/// any two sentences.
double RougeL(const std::vector<Words>& answer, const std::vector<Words>& reference);

/// The `ratio` of Python's difflib.SequenceMatcher.
double MatchingRatio(std::wstring_view a, std::wstring_view b);

}  // namespace kvsift

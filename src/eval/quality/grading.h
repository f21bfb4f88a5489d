#pragma once
#include <vector>

#include "eval/quality/responses.h"

namespace kvsift {

/// Scores a response against the sample's references, and against `full`, which is the full cache's.
std::vector<Outcome> Grade(const Sample& sample, const Prompt& prompt, const Response& response, const Response& full);

}  // namespace kvsift

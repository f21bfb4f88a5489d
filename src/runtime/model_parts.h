#pragma once
#include <string>
#include <vector>

namespace kvsift {

/// The files of the model whose first is `path`: that one alone, unless it is split.
std::vector<std::string> ModelParts(const std::string& path);

}  // namespace kvsift

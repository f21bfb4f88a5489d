#pragma once
#include <string>
#include <vector>

namespace kvsift {

/// The file, or all the parts of a split one in order, that `file` or else `quant` names among a repository's paths.
/// Throws InputError, which lists the choices.
std::vector<std::string> ChooseModelFiles(std::vector<std::string> paths, const std::string& quant,
                                          const std::string& file);

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <string>
#include <string_view>

#include "kvsift/session.h"

namespace kvsift {

struct CalibrationOptions {
  size_t samples = 20;          ///< The most pieces of the text to read.
  size_t sample_tokens = 2048;  ///< Tokens in each; at least 512.
};

/// Measures a model on a text and writes the side file that `qfilter` and `duoattention` need, or, if `path` ends in
/// ".safetensors", the one for `expectedattentionstats` and `triattention`. The file is replaced whole or not at all.
/// Returns the tokens read. Throws InputError for a text of under 512 tokens.
size_t Calibrate(const Model& model, std::string_view text, const std::string& path,
                 const CalibrationOptions& options = {}, const Observer& observer = {});

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <string>
#include <vector>

#include "kvsift/files.h"
#include "kvsift/model.h"

namespace kvsift {

/// A gap in some code, for a model that was trained to fill one.
struct Infill {
  std::vector<Token> before;
  std::vector<Token> after;
  std::vector<Token> begun = {};      ///< What the gap starts with.
  std::vector<TextFile> others = {};  ///< Other files, whose ends are kept as far as there is room.
  size_t near_tokens = 2048;          ///< The most of the first three together: llama.cpp's -b.
  size_t answer_tokens = 0;
  bool puts_suffix_first = false;
};

/// Whether the model has the tokens for that.
bool CanInfill(const Model& model);
/// The prompt that llama-server makes. Throws InputError.
std::vector<Token> InfillPrompt(const Model& model, const Infill& infill);

}  // namespace kvsift

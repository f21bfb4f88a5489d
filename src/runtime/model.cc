#include "kvsift/model.h"

#include "runtime/engine.h"

namespace kvsift {

Model::Model(const std::string& path, const ModelOptions& options) : engine_(std::make_shared<Engine>(path, options)) {}

Model Model::WithAdapterScales(std::span<const float> scales) const {
  Model model = *this;
  if (!std::ranges::equal(scales, engine_->adapter_scales()))
    model.engine_ = std::make_shared<Engine>(*engine_, scales);
  return model;
}

const ModelInfo& Model::info() const { return engine_->info(); }

std::vector<Token> Model::Tokenize(std::string_view text) const { return engine_->vocabulary().Plain(text); }

std::vector<Token> Model::TokenizePrompt(std::string_view text) const {
  std::vector<Token> tokens = Tokenize(text);
  engine_->vocabulary().AddStart(tokens);
  return tokens;
}

std::vector<Token> Model::TokenizeFormatted(std::string_view text) const {
  return engine_->vocabulary().WithControl(text);
}

std::string Model::Detokenize(std::span<const Token> tokens) const {
  const Vocabulary& vocabulary = engine_->vocabulary();
  vocabulary.RequireTokenizer();
  vocabulary.RequireValid(tokens);
  std::string text;
  for (const Token token : tokens) text += vocabulary.Spelling(token);
  return text;
}

}  // namespace kvsift

#include "kvsift/infill.h"

#include "kvsift/error.h"
#include "llama.h"
#include "runtime/engine.h"

namespace kvsift {
namespace {

void AddTokens(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

std::vector<Token> OtherFiles(const Vocabulary& vocabulary, std::span<const TextFile> files) {
  std::vector<Token> tokens;
  const auto add_heading = [&](Token mark, const std::string& name) {
    if (mark == LLAMA_TOKEN_NULL) return false;
    tokens.push_back(mark);
    AddTokens(tokens, vocabulary.Plain(name + '\n'));
    return true;
  };
  const Token separator = llama_vocab_fim_sep(&vocabulary.get());
  add_heading(llama_vocab_fim_rep(&vocabulary.get()), "myproject");
  for (const TextFile& file : files) {
    if (!add_heading(separator, file.name)) AddTokens(tokens, vocabulary.Plain("\n\n--- snippet ---\n\n"));
    AddTokens(tokens, vocabulary.Plain(file.text));
  }
  add_heading(separator, "filename");
  return tokens;
}

}  // namespace

bool CanInfill(const Model& model) {
  const llama_vocab* vocab = &model.engine().vocabulary().get();
  return llama_vocab_fim_pre(vocab) != LLAMA_TOKEN_NULL && llama_vocab_fim_suf(vocab) != LLAMA_TOKEN_NULL &&
         llama_vocab_fim_mid(vocab) != LLAMA_TOKEN_NULL;
}

std::vector<Token> InfillPrompt(const Model& model, const Infill& infill) {
  if (!CanInfill(model))
    throw InputError("Infill is not supported by this model: it lacks the tokens for a prefix, a suffix and a middle.");
  const Vocabulary& vocabulary = model.engine().vocabulary();
  const size_t near = std::min(infill.near_tokens, model.info().context);
  std::vector<Token> prefix = {llama_vocab_fim_pre(&vocabulary.get())};
  AddTokens(prefix, std::span(infill.before).last(std::min(infill.before.size(), near / 4 * 3)));
  AddTokens(prefix, infill.begun);
  std::vector<Token> suffix = {llama_vocab_fim_suf(&vocabulary.get())};
  AddTokens(
      suffix,
      std::span(infill.after).first(std::min(infill.after.size(), SaturatingSub(near / 4, 2 + infill.begun.size()))));

  const std::vector<Token> others = OtherFiles(vocabulary, infill.others);
  std::vector<Token> tokens;
  AddTokens(tokens, std::span(others).last(
                        std::min(others.size(), SaturatingSub(model.info().context, near + 2 * infill.answer_tokens))));
  AddTokens(tokens, model.TokenizePrompt(""));
  AddTokens(tokens, infill.puts_suffix_first ? suffix : prefix);
  AddTokens(tokens, infill.puts_suffix_first ? prefix : suffix);
  tokens.push_back(llama_vocab_fim_mid(&vocabulary.get()));
  return tokens;
}

}  // namespace kvsift

#include "runtime/drafting/mtp_head.h"

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

llama_context_params ForHead(const llama_model& model, llama_context_params params, const std::string& path) {
  if (llama_model_n_layer_nextn(&model) == 0)
    throw InputError(Cat("the model ", Quote(path), " has no MTP head. Leave out --spec-type draft-mtp."));
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  params.n_ctx = params.n_ubatch = MtpHead::kMostPairs + MtpHead::kMostSteps;
  params.n_outputs_max = 1;
  return params;
}

}  // namespace

MtpHead::MtpHead(llama_model& model, llama_context_params params, const ThreadTeam& team, const std::string& path)
    : context_(model, ForHead(model, params, path), team) {
  llama_set_embeddings_nextn(context_.get(), true, true);
}

std::span<const float> MtpHead::Start(std::span<const Token> tokens, std::span<const float> hidden,
                                      int32_t first_position) {
  llama_memory_clear(context_.memory(), false);
  position_ = first_position;
  // llama.cpp gives the output of a batch's first token, whichever predicts. So the last has a batch of its own.
  const size_t width = hidden.size() / tokens.size();
  if (tokens.size() > 1) Run(tokens.first(tokens.size() - 1), hidden.first(hidden.size() - width), 0);
  output_.assign(hidden.end() - static_cast<ptrdiff_t>(width), hidden.end());
  return Step(tokens.back());
}

std::span<const float> MtpHead::Step(Token token) {
  Run({&token, 1}, output_, 1);
  const std::span<const float> output = context_.Hidden(0);
  output_.assign(output.begin(), output.end());
  return context_.Logits(0);
}

void MtpHead::Run(std::span<const Token> tokens, std::span<const float> hidden, size_t outputs) {
  context_.Clear();
  context_.Add(tokens, position_, outputs);
  context_.SetHidden(hidden);
  context_.Run();
  position_ += static_cast<int32_t>(tokens.size());
}

}  // namespace kvsift

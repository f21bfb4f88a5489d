#include "runtime/hooked_context.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/attention/nodes.h"

namespace kvsift {
namespace {

/// Counts rather than stops early, so that the loop is vectorised.
bool AllFinite(std::span<const float> values) {
  return std::ranges::count_if(values, [](float value) { return std::isfinite(value); }) == std::ssize(values);
}

}  // namespace

HookedContext::HookedContext(llama_model& model, const llama_context_params& base, const ThreadTeam& team,
                             WeightProducts& products, size_t micro_batch, size_t sequences, bool gives_hidden)
    : model_(model),
      base_(base),
      team_(team),
      products_(products),
      micro_batch_(micro_batch),
      sequences_(sequences),
      gives_hidden_(gives_hidden) {
  llama_context_params params = base;
  params.n_ctx = params.n_ubatch = static_cast<uint32_t>(micro_batch);
  params.n_seq_max = static_cast<uint32_t>(sequences);
  params.n_outputs_max = static_cast<uint32_t>(std::min(micro_batch, kUsualMicroBatch));
  params.kv_unified = true;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  params.cb_eval_user_data = params.abort_callback_data = this;
  params.abort_callback = [](void* self) { return static_cast<HookedContext*>(self)->stop_.stop_requested(); };
  params.cb_eval = Watch;
  const GpuTap tap;
  context_ = std::make_unique<Context>(model, params, team);
  if (context_->memory() == nullptr) return;
  if (gives_hidden) llama_set_embeddings_nextn(context_->get(), true, true);
  context_->Decode(std::vector<Token>(std::min<size_t>(2, micro_batch)), 0);
  if (failure_) std::rethrow_exception(failure_);
}

bool HookedContext::Visit(ggml_tensor& node) {
  hook_pauses_ = hook_->Visit(node);
  if (!role_ || !products_.Replaces(node, *role_)) return hook_pauses_;
  Skip(*(replaced_ = &node));
  return true;
}

bool HookedContext::RestoreReplaced() {
  if (replaced_ != nullptr) replaced_->flags |= GGML_TENSOR_FLAG_COMPUTE;
  return std::exchange(replaced_, nullptr) != nullptr;
}

void HookedContext::Inspect(const ggml_tensor& node) {
  if (RestoreReplaced() && role_ && !failure_) products_.Compute(node, *role_);
  if (hook_pauses_ && !failure_) hook_->Inspect(node);
}

bool HookedContext::Watch(ggml_tensor* node, bool asks, void* data) noexcept {
  HookedContext& self = *static_cast<HookedContext*>(data);
  try {
    if (asks && self.hook_) return self.Visit(*node);
    if (!asks) {
      self.Inspect(*node);
    } else if (!self.failure_) {
      self.survey_.Visit(*node);
      self.products_.Survey(*node);
    }
  } catch (...) {
    self.failure_ = std::current_exception();
    if (self.hook_) self.hook_->Abandon();
  }
  return !asks;  // After a node has run, false would skip nodes that later ones need.
}

void HookedContext::Hook() {
  hook_ = std::make_unique<AttentionHook>(survey_, team_);
  recurrent_ = std::make_unique<RecurrentLayers>(survey_.RecurrentTensors(), sequences_);
}

std::unique_ptr<HookedContext> HookedContext::WithRoomFor(size_t sequences) const {
  auto larger =
      std::make_unique<HookedContext>(model_, base_, team_, products_, micro_batch_, sequences, gives_hidden_);
  GraphSurvey& survey = larger->survey_;
  if (!survey.Objection().empty() || survey.attentions() != survey_.attentions())
    throw UnsupportedModel(Cat("the model has another graph for ", sequences, " sequences at once."));
  for (size_t layer = 0; layer < survey.layers().size(); ++layer)
    survey.layers()[layer].shape = survey_.layers()[layer].shape;
  larger->Hook();
  return larger;
}

bool HookedContext::Predicts(std::span<const BatchItem> items, size_t index) const {
  // Layers that run only for the tokens that predict then have one for each sequence.
  return index == 0 || items[index].logits != nullptr || items[index].follow != nullptr ||
         survey_.borrowers_skip_tokens();
}

void HookedContext::Add(const BatchItem& item, const float* embeddings, bool predicts) {
  const auto tokens = std::span(item.cache->tokens()).last(item.tokens);
  const int32_t position = item.cache->PositionOfNewest(item.tokens);
  const ImageParts& images = item.cache->images();
  if (const DraftTree tree = item.tree; !tree.empty()) {
    const size_t root = tokens.size() - tree.size();
    context_->Add(tokens.first(root + tree.ChainEnd(0)), position, tree.ChainEnd(0));
    for (size_t node = 0; (node = tree.ChainEnd(node)) < tree.size();) {
      context_->AddBranch(tokens.subspan(root + node, tree.ChainEnd(node) - node),
                          position + static_cast<int32_t>(root + tree.Depth(node)));
    }
  } else if (embeddings == nullptr) {
    context_->Add(tokens, position, predicts ? 1 + item.drafted : 0);
  } else if (!ImageParts::IsPatch(tokens[0]) || images.Of(tokens[0]).content->places.empty()) {
    context_->AddEmbeddings(embeddings, tokens.size(), position, {});
  } else {
    context_->AddEmbeddings(embeddings, tokens.size(), std::max(0, images.PartStart(tokens[0], position)),
                            std::span(images.Of(tokens[0]).content->places).subspan(ImageParts::PatchOf(tokens[0])));
  }
}

void HookedContext::Deliver(const BatchItem& item, size_t index) const {
  size_t earlier = item.drafted;
  while (item.follow != nullptr) {
    if (item.hidden != nullptr) std::ranges::copy(context_->Hidden(index, earlier), std::back_inserter(*item.hidden));
    const std::optional<size_t> next = (*item.follow)(context_->Logits(index, earlier));
    if (!next) break;
    earlier = item.drafted - *next;
  }
  if (item.logits == nullptr) return;
  const std::span<const float> logits = context_->Logits(index, earlier);
  item.logits->assign(logits.begin(), logits.end());
}

void HookedContext::Run(std::span<const BatchItem> items, TokenRole role, const float* embeddings,
                        const std::stop_token& stop) {
  stop_ = stop;
  role_ = std::ranges::any_of(items, &BatchItem::attends_to_full) ? std::optional(role) : std::nullopt;
  // An empty scratch cache accepts any first position.
  llama_memory_clear(context_->memory(), false);
  context_->Clear();
  for (size_t i = 0; i < items.size(); ++i) {
    Add(items[i], embeddings, Predicts(items, i));
    recurrent_->Enter(i, items[i].cache->recurrent());
  }
  recurrent_->Await();
  failure_ = nullptr;
  try {
    hook_->Begin(items, stop);
    const GpuTap tap(&hook_->gpu_handler());
    context_->Run();
  } catch (...) {
    failure_ = std::current_exception();
  }
  RestoreReplaced();
  const std::exception_ptr hook_failure = hook_->End(failure_ != nullptr);
  if (failure_ || hook_failure) std::rethrow_exception(hook_failure ? hook_failure : failure_);
  for (size_t i = 0; i < items.size(); ++i) {
    if (!Predicts(items, i)) continue;
    for (size_t earlier = 0; earlier <= items[i].drafted; ++earlier) {
      if (AllFinite(context_->Logits(i, earlier))) continue;
      hook_->Wipe();
      throw Error("the model's output is not finite. Its weights may be damaged; else try -ctk f32 -ctv f32.");
    }
    if (items[i].logits != nullptr) items[i].logits->reserve(context_->Logits(i).size());
    if (items[i].hidden != nullptr) items[i].hidden->reserve((1 + items[i].drafted) * context_->Hidden(i).size());
  }
  hook_->Commit();
  for (size_t i = 0; i < items.size(); ++i) {
    recurrent_->Leave(i, items[i].cache->Commit(items[i].tentative));
  }
  recurrent_->Await();
  for (size_t i = 0; i < items.size(); ++i) Deliver(items[i], i);
}

}  // namespace kvsift

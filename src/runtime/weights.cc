#include "runtime/weights.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/files.h"
#include "base/strings.h"
#include "gguf.h"
#include "kvsift/error.h"
#include "platform/mappings.h"
#include "runtime/backend.h"
#include "runtime/gpu/placement.h"
#include "runtime/gpu/tap.h"
#include "runtime/long_rope.h"
#include "runtime/model_parts.h"

namespace kvsift {
namespace {

/// The weights that llama.cpp repacks, or sends to a GPU, would stay resident in its mapping of their files as well.
/// So that is dropped after each tensor, and only what is used in place comes back.
llama_model_ptr LoadOnce(const std::string& path, llama_model_params params) {
  struct Loading {
    std::vector<std::string> parts;
    Mappings others = MappingsOf(parts);
    std::optional<Mappings> own = {};
  };
  Loading loading{ModelParts(path)};
  params.progress_callback_user_data = &loading;
  params.progress_callback = [](float progress, void* data) {
    auto& [parts, others, own] = *static_cast<Loading*>(data);
    // Before the last call, it unmaps the ends.
    if (!own || progress >= 1) {
      own = MappingsOf(parts);
      for (const auto& other : others) own->erase(other);
    }
    DropResidentPages(*own);
    return true;
  };
  return llama_model_ptr(llama_model_load_from_file(path.c_str(), params));
}

}  // namespace

void RequireGguf(const std::string& path, std::string_view kind) {
  std::string magic(4, '\0');
  magic.resize(std::fread(magic.data(), 1, magic.size(), OpenForReading(path, kind).get()));
  if (magic != GGUF_MAGIC) throw InputError(Cat(Quote(path), " is not a GGUF ", kind, "."));
}

llama_model_ptr LoadWeights(const std::string& path, const ModelOptions& options, llama_model_params params,
                            llama_context_params context) {
  RequireGguf(path, "model");
  CpuDevice();
  GpuTap::Install();
  params.load_mtp = options.mtp;
  // An empty key ends the list.
  std::vector<llama_model_kv_override> overrides;
  for (const auto* given = params.kv_overrides; given != nullptr && given->key[0] != 0; ++given)
    overrides.push_back(*given);
  overrides.push_back(LongRopeChoice(path, options.context).value_or(llama_model_kv_override()));
  overrides.emplace_back();
  params.kv_overrides = overrides.data();
  // Fitting borrows llama.cpp's log. And another model's mapping may go at any time, and be taken for this one's.
  static std::mutex loading_mutex;
  const std::scoped_lock lock(loading_mutex);
  const Placement placement(path, options, params, context);
  TakeLoggedError();
  llama_model_ptr model = LoadOnce(path, placement.params());
  if (model) return model;
  const std::string cause = TakeLoggedError();
  const auto mentions = [&](const char* words) { return cause.find(words) != std::string::npos; };
  if (std::ranges::any_of(std::array{"mmap failed", "allocate", "bad_alloc"}, mentions)) {
    throw MemoryError(Cat("too little memory to load the model ", Quote(path), " (", cause, ")."));
  }
  throw InputError(Cat("the model ", Quote(path), " is cut off, damaged or unknown to llama.cpp (", cause, ")."));
}

std::string Metadata(const llama_model& model, const std::string& key) {
  std::string value(std::max(0, llama_model_meta_val_str(&model, key.c_str(), nullptr, 0)), '\0');
  llama_model_meta_val_str(&model, key.c_str(), value.data(), value.size() + 1);
  return value;
}

std::map<std::string, std::string> MetadataUnder(const llama_model& model, const std::string& prefix) {
  std::map<std::string, std::string> values;
  for (int32_t i = 0; i < llama_model_meta_count(&model); ++i) {
    std::string key(llama_model_meta_key_by_index(&model, i, nullptr, 0), '\0');
    llama_model_meta_key_by_index(&model, i, key.data(), key.size() + 1);
    if (key.starts_with(prefix)) values[key.substr(prefix.size())] = Metadata(model, key);
  }
  return values;
}

ModelInfo Describe(const llama_model& model) {
  const llama_vocab* vocab = llama_model_get_vocab(&model);
  const auto spelling = [&](llama_token token) {
    const bool has_text = token != LLAMA_TOKEN_NULL && llama_vocab_type(vocab) != LLAMA_VOCAB_TYPE_NONE;
    return has_text ? llama_vocab_get_text(vocab, token) : "";
  };
  const char* chat_template = llama_model_chat_template(&model, nullptr);
  return {.name = Metadata(model, "general.name"),
          .architecture = Metadata(model, "general.architecture"),
          .trained_context = static_cast<size_t>(llama_model_n_ctx_train(&model)),
          .width = static_cast<size_t>(llama_model_n_embd(&model)),
          .parameters = llama_model_n_params(&model),
          .weight_bytes = llama_model_size(&model),
          .vocabulary_type = llama_vocab_type(vocab),
          .chat_template = chat_template != nullptr ? chat_template : "",
          .start_text = spelling(llama_vocab_bos(vocab)),
          .end_text = spelling(llama_vocab_eos(vocab)),
          .weight_type = llama_ftype_name(llama_model_ftype(&model))};
}

std::string_view KindObjection(const llama_model& model) {
  if (llama_model_is_recurrent(&model)) return "only recurrent layers, and so no cache to compress";
  if (llama_model_has_encoder(&model)) return "an encoder";
  if (llama_model_is_diffusion(&model)) return "diffusion decoding";
  if (Metadata(model, Metadata(model, "general.architecture") + ".attention.causal") == "false") {
    return "attention that is not causal";
  }
  return "";
}

}  // namespace kvsift

#include "runtime/long_rope.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "runtime/gguf_file.h"
#include "runtime/model_parts.h"

namespace kvsift {
namespace {

/// llama.cpp rounds a context up to this.
constexpr size_t kContextStep = 256;

bool HasLongFactors(const gguf_context_ptr& gguf) {
  return gguf && gguf_find_tensor(gguf.get(), "rope_factors_long.weight") >= 0;
}

}  // namespace

std::optional<llama_model_kv_override> LongRopeChoice(const std::string& path, size_t context) {
  const gguf_context_ptr gguf = OpenGguf(path);
  const auto find = [&](const std::string& name, gguf_type type) {
    const int64_t key = gguf ? gguf_find_key(gguf.get(), name.c_str()) : -1;
    return key >= 0 && gguf_get_kv_type(gguf.get(), key) == type ? key : -1;
  };
  const int64_t architecture = find("general.architecture", GGUF_TYPE_STRING);
  if (architecture < 0) return std::nullopt;
  const bool is_split = find("split.count", GGUF_TYPE_UINT16) >= 0;
  if (!(is_split ? std::ranges::any_of(ModelParts(path),
                                       [](const std::string& part) { return HasLongFactors(OpenGguf(part)); })
                 : HasLongFactors(gguf)))
    return std::nullopt;
  const std::string prefix = gguf_get_val_str(gguf.get(), architecture);
  const auto count = [&](const std::string& name, size_t fallback) {
    const int64_t key = find(name, GGUF_TYPE_UINT32);
    return key < 0 ? fallback : gguf_get_val_u32(gguf.get(), key);
  };
  const std::string name = prefix + ".rope.scaling.original_context_length";
  const size_t trained = count(prefix + ".context_length", 0);
  const bool is_long = RoundUp(context > 0 ? context : trained, kContextStep) > count(name, trained);
  llama_model_kv_override choice{
      .tag = LLAMA_KV_OVERRIDE_TYPE_INT, .key = {}, .val_i64 = is_long ? 1 : std::numeric_limits<int32_t>::max()};
  name.copy(choice.key, sizeof choice.key - 1);
  return choice;
}

}  // namespace kvsift

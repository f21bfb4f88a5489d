#include "runtime/model_parts.h"

#include "llama.h"
#include "runtime/gguf_file.h"

namespace kvsift {

std::vector<std::string> ModelParts(const std::string& path) {
  const gguf_context_ptr gguf = OpenGguf(path);
  const int64_t key = gguf ? gguf_find_key(gguf.get(), "split.count") : -1;
  const bool is_split = key >= 0 && gguf_get_kv_type(gguf.get(), key) == GGUF_TYPE_UINT16;
  const int32_t count = is_split ? gguf_get_val_u16(gguf.get(), key) : 1;
  std::vector<std::string> parts = {path};
  std::string prefix(path.size() + 1, '\0');
  llama_split_prefix(prefix.data(), prefix.size(), path.c_str(), 0, count);
  for (int32_t part = 1; part < count; ++part) {
    std::string& name = parts.emplace_back(path.size() + 1, '\0');
    name.resize(llama_split_path(name.data(), name.size(), prefix.c_str(), part, count));
  }
  return parts;
}

}  // namespace kvsift

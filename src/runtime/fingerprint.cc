#include "runtime/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <fstream>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/gguf_file.h"
#include "runtime/model_parts.h"

namespace kvsift {
namespace {

XXH64_hash_t AddTensors(const std::string& path, XXH64_hash_t hash) {
  constexpr size_t kSampleBytes = 4096;
  const gguf_context_ptr gguf = OpenGguf(path);
  std::ifstream file(path, std::ios::binary);
  for (int64_t tensor = 0; gguf && tensor < gguf_get_n_tensors(gguf.get()); ++tensor) {
    const size_t bytes = gguf_get_tensor_size(gguf.get(), tensor);
    std::string sample(std::min(bytes, kSampleBytes), '\0');
    file.seekg(
        static_cast<std::streamoff>(gguf_get_data_offset(gguf.get()) + gguf_get_tensor_offset(gguf.get(), tensor)));
    file.read(sample.data(), std::ssize(sample));
    sample += Cat(gguf_get_tensor_name(gguf.get(), tensor), ' ',
                  ggml_type_name(gguf_get_tensor_type(gguf.get(), tensor)), ' ', bytes);
    hash = XXH3_64bits_withSeed(sample.data(), sample.size(), hash);
  }
  if (!gguf || !file) throw Error(Cat("cannot read the model ", Quote(path), " again to identify it."));
  return hash;
}

}  // namespace

std::string Fingerprint(const std::string& path) {
  XXH64_hash_t hash = 0;
  for (const std::string& part : ModelParts(path)) hash = AddTensors(part, hash);
  return Cat(std::hex, hash);
}

}  // namespace kvsift

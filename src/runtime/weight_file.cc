#include "runtime/weight_file.h"

#include <cstring>
#include <fstream>
#include <vector>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/gguf_file.h"
#include "runtime/model_parts.h"

namespace kvsift {
void WeightFile::Fail() const { throw Error(Cat("cannot read the model ", Quote(path_), " again for its weights.")); }

void WeightFile::Index(const std::string& path) {
  ggml_context* tensors = nullptr;
  const gguf_context_ptr gguf = OpenGguf(path, &tensors);
  if (!gguf) Fail();
  const ggml_context_ptr owner(tensors);
  for (ggml_tensor* tensor = ggml_get_first_tensor(tensors); tensor != nullptr;
       tensor = ggml_get_next_tensor(tensors, tensor)) {
    const size_t offset = gguf_get_tensor_offset(gguf.get(), gguf_find_tensor(gguf.get(), tensor->name));
    places_[tensor->name] = {path, gguf_get_data_offset(gguf.get()) + offset, tensor->type,
                             static_cast<size_t>(ggml_nrows(tensor)), static_cast<size_t>(tensor->ne[0])};
  }
}

Matrix WeightFile::Read(const std::string& name, size_t columns) {
  std::unique_lock lock(mutex_);
  if (!places_.contains(name)) {
    for (const std::string& part : ModelParts(path_)) Index(part);
  }
  if (!places_.contains(name) || places_.at(name).columns != columns) Fail();
  const Place place = places_.at(name);
  lock.unlock();

  const auto count = static_cast<int64_t>(columns);
  const ggml_to_float_t to_floats = ggml_get_type_traits(place.type)->to_float;
  if (to_floats == nullptr && place.type != GGML_TYPE_F32) Fail();
  std::ifstream file(place.path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(place.offset));
  std::vector<char> stored(ggml_row_size(place.type, count));
  Matrix weights(place.rows, place.columns);
  for (size_t row = 0; row < place.rows; ++row) {
    if (!file.read(stored.data(), std::ssize(stored))) Fail();
    if (place.type == GGML_TYPE_F32) {
      std::memcpy(weights[row].data(), stored.data(), stored.size());
    } else {
      to_floats(stored.data(), weights[row].data(), count);
    }
  }
  return weights;
}

}  // namespace kvsift

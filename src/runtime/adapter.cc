#include "runtime/adapter.h"

#include <deque>

#include "base/files.h"
#include "base/strings.h"
#include "ggml-cpp.h"
#include "kvsift/error.h"
#include "platform/unnamed_file.h"
#include "runtime/backend.h"

namespace kvsift {
namespace {

bool WriteGguf(const std::string& path, const std::string& architecture, std::span<const LowRankChange> changes) {
  const gguf_context_ptr gguf(gguf_init_empty());
  gguf_set_val_str(gguf.get(), "general.type", "adapter");
  gguf_set_val_str(gguf.get(), "general.architecture", architecture.c_str());
  gguf_set_val_str(gguf.get(), "adapter.type", "lora");
  const ggml_context_ptr tensors(ggml_init({2 * changes.size() * ggml_tensor_overhead(), nullptr, true}));
  std::deque<std::vector<float>> values;
  const auto add = [&](const std::string& name, const Matrix& matrix) {
    ggml_tensor* tensor = ggml_new_tensor_2d(tensors.get(), GGML_TYPE_F32, static_cast<int64_t>(matrix.columns()),
                                             static_cast<int64_t>(matrix.rows()));
    tensor->data = values.emplace_back(matrix.Packed()).data();
    gguf_add_tensor(gguf.get(), ggml_set_name(tensor, name.c_str()));
  };
  for (const LowRankChange& change : changes) {
    add(change.tensor + ".lora_a", change.down);
    add(change.tensor + ".lora_b", change.up);
  }
  return gguf_write_to_file(gguf.get(), path.c_str(), false);
}

}  // namespace

ScopedAdapter::ScopedAdapter(llama_model& model, llama_context& context, const Loras& lasting,
                             const std::string& architecture, std::span<const LowRankChange> changes)
    : context_(&context), lasting_(&lasting) {
  // llama.cpp takes adapters only from files, so this one gets a file in memory.
  const File file = MemoryFile();
  const std::string path = PathOfOpen(file.get());
  if (!WriteGguf(path, architecture, changes) || std::fseek(file.get(), 0, SEEK_SET) != 0)
    throw MemoryError("cannot set up the adapter; memory may be short.");
  TakeLoggedError();
  adapter_ = llama_adapter_lora_init(&model, path.c_str());
  if (adapter_ == nullptr) throw InputError(Cat("the adapter does not fit the model (", TakeLoggedError(), ")."));
  lasting.Apply(context, adapter_);
}

ScopedAdapter::~ScopedAdapter() {
  lasting_->Apply(*context_);
  llama_adapter_lora_free(adapter_);
}

}  // namespace kvsift

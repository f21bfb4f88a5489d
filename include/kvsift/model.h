#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvsift {

class Engine;
using Token = int32_t;

/// A LoRA adapter in GGUF form.
struct LoraAdapter {
  std::string path;
  float scale = 1;
};

inline constexpr size_t kAllLayers = 1 << 20;
/// As many as fit.
inline constexpr size_t kAutoLayers = kAllLayers + 1;

struct ModelOptions {
  size_t threads = 0;  ///< 0 takes one per physical core, within a cgroup's CPU quota.
  size_t context = 0;  ///< The most positions in a sequence; 0 takes the model's. It reserves no memory.
  /// Tokens in one forward pass. 0 takes 512, or 2048 on a GPU that has room for that but not for the longest text.
  size_t micro_batch = 0;
  /// How many of the last layers go to a GPU, with their caches, counted as llama.cpp's -ngl does. With no GPU at hand,
  /// all stay on the CPU; ModelInfo says which it is.
  size_t gpu_layers = kAutoLayers;
  std::vector<LoraAdapter> adapters = {};
  std::string projector = {};   ///< The model's mmproj file, which images need.
  size_t image_max_tokens = 0;  ///< For a projector that takes any resolution; 0 takes its own limit.
  /// llama.cpp's own flags for RoPE, metadata, and how the weights are loaded, such as {"--rope-scale", "2"}.
  std::vector<std::pair<std::string, std::string>> llama_flags = {};
  std::string draft_model = {};  ///< A smaller model with the same tokeniser, which drafts tokens where that is faster.
  size_t draft_gpu_layers = kAllLayers;  ///< The same as `gpu_layers` for it, if this model uses a GPU.
  bool mtp = false;                      ///< Drafts with the model's own multi-token prediction head.
  /// The most that all of the model's caches take on each GPU; the rest goes to the host. By default, what is free.
  std::optional<size_t> kv_gpu_memory = {};
};

struct ModelInfo {
  std::string name;  ///< As the file gives it; may be empty.
  std::string architecture;
  size_t layers = 0;  ///< Those that attend to all tokens, which methods compress.
  size_t vocabulary = 0;
  size_t trained_context = 0;
  size_t context = 0;
  size_t threads = 0;
  size_t width = 0;  ///< Of an embedding.
  size_t parameters = 0;
  size_t weight_bytes = 0;
  int vocabulary_type = 0;    ///< llama.cpp's number for it.
  std::string chat_template;  ///< The model's Jinja source; may be empty.
  std::string start_text;     ///< The spelling of the tokens that begin and end a sequence.
  std::string end_text;
  size_t sliding_layers = 0;  ///< Those that attend only to a window of the newest tokens.
  size_t window = 0;
  size_t recurrent_bytes = 0;  ///< A hybrid model's state, per sequence.
  size_t gpu_layers = 0;       ///< Of all the attention layers, those whose cache and attention are on a GPU.
  std::string gpus = {};       ///< The names of the GPUs that it uses.
  bool takes_images = false;
  std::string weight_type = {};  ///< llama.cpp's name for it, such as Q8_0.
  size_t micro_batch = 0;
  size_t gpu_weight_bytes = 0;  ///< This and the next are of all the GPUs together.
  size_t kv_gpu_memory = 0;
};

/// A loaded GGUF model. Copies share it, and sessions keep it alive.
/// Any number of threads may use it; their forward passes take turns.
class Model {
 public:
  /// Throws InputError for a missing or damaged file, and UnsupportedModel if its attention is not understood.
  explicit Model(const std::string& path, const ModelOptions& options = {});

  const ModelInfo& info() const;

  /// Tokenises UTF-8 text as plain text: it yields no control token, whatever it spells. Throws InputError.
  std::vector<Token> Tokenize(std::string_view text) const;

  /// As Tokenize, after the token that begins a sequence if the model uses one.
  std::vector<Token> TokenizePrompt(std::string_view text) const;

  /// For a prompt that its author has put in the model's format: control tokens that it spells become those tokens.
  std::vector<Token> TokenizeFormatted(std::string_view text) const;

  /// The tokens' bytes, with control tokens spelt out. They may end within a character. Throws InputError.
  std::string Detokenize(std::span<const Token> tokens) const;

  /// The same weights, with another scale for each adapter. To caches it is another model. Throws InputError.
  Model WithAdapterScales(std::span<const float> scales) const;

  /// For kvsift's own use.
  Engine& engine() const { return *engine_; }

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace kvsift

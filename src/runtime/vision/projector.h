#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "cache/images/image_parts.h"
#include "runtime/fingerprint.h"
#include "runtime/vision/tile.h"

struct ggml_tensor;
struct llama_context;
struct llama_model;
struct mtmd_input_chunk;

namespace kvsift {

/// Turns images into embeddings, through libmtmd. Safe to use from several threads, which take turns.
class Projector {
 public:
  /// Throws InputError.
  Projector(const llama_model& model, const ModelOptions& options, size_t threads);
  ~Projector();

  std::string identity(Coverage coverage) const;
  /// The most patches that must see each other; 0 if the model reads images causally.
  size_t block() const { return block_; }

  /// Appends the image's patches, and the tokens that the model expects around them. It encodes nothing yet.
  /// Throws InputError.
  void Append(const Image& image, std::vector<Token>& tokens, ImageParts& parts);
  /// Fills in the part's content, unless that is done. Throws Cancelled, or Error.
  void Encode(const ImagePart& part, const std::stop_token& stop);
  /// Has libmtmd itself put an encoded part in a stock context. Returns the next position.
  int32_t FeedStock(const ImagePart& part, llama_context& context, int32_t position);

 private:
  struct Library;
  /// Text, or else a part without its name and content.
  struct Chunk {
    std::vector<Token> text;
    ImagePart part;
  };

  /// Valid until it is called for another image.
  const mtmd_input_chunk* ChunkOf(const PartContent& content);
  void Prepare(const Image& image);
  std::vector<Chunk> Chunks() const;
  bool Watch(const ggml_tensor& node, bool asks);

  std::mutex mutex_;
  std::unique_ptr<Library> library_;
  std::unique_ptr<Fingerprinter> fingerprinter_;
  size_t image_max_tokens_ = 0;
  Normalization normalization_{};
  size_t width_;
  size_t micro_batch_;
  size_t block_ = 0;
  std::optional<Image> prepared_;  // Its tiles, as floats, are far larger than its file, so only one image has them.
  std::map<std::string, std::vector<Chunk>> layouts_;  // By digest, since a chat sends its images again each turn.
  // While encoding.
  std::stop_token stop_;
  std::vector<Planes> planes_;
};

}  // namespace kvsift

#include "runtime/vision/projector.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "base/digest.h"
#include "base/strings.h"
#include "mtmd-helper.h"
#include "runtime/backend.h"
#include "runtime/gguf_file.h"
#include "runtime/gpu/gpu_graph.h"
#include "runtime/weights.h"

namespace kvsift {
namespace {

constexpr size_t kMaxLayouts = 1024;

Normalization NormalizationOf(const std::string& path) {
  const gguf_context_ptr gguf = OpenGguf(path);
  const auto read = [&](const char* name) {
    const int64_t key = gguf ? gguf_find_key(gguf.get(), name) : -1;
    std::array<float, 3> values{};
    if (key < 0 || gguf_get_kv_type(gguf.get(), key) != GGUF_TYPE_ARRAY ||
        gguf_get_arr_type(gguf.get(), key) != GGUF_TYPE_FLOAT32 || gguf_get_arr_n(gguf.get(), key) < values.size()) {
      throw InputError(Cat("--mmproj ", Quote(path), " is damaged, or is not a projector for images."));
    }
    std::memcpy(values.data(), gguf_get_arr_data(gguf.get(), key), sizeof values);
    return values;
  };
  return {read("clip.vision.image_mean"), read("clip.vision.image_std")};
}

/// The most patches that all see each other, for a projector that takes any resolution; else 0.
size_t LargestBlock(const std::string& path, const mtmd_context_params& params) {
  try {
    const mtmd_memory_usage usage = mtmd_get_memory_usage(path.c_str(), params);
    return usage.use_non_causal ? std::max(usage.image_max_tokens, 0) : 0;
  } catch (const std::exception& error) {
    throw InputError(
        Cat("--mmproj ", Quote(path), " is damaged, or is unknown to llama.cpp (", Trim(error.what()), ")."));
  }
}

std::vector<PatchPlace> PlacesOf(const mtmd_input_chunk* chunk) {
  const mtmd_image_tokens* image = mtmd_input_chunk_get_tokens_image(chunk);
  std::vector<PatchPlace> places;
  for (size_t patch = 0; patch < mtmd_input_chunk_get_n_tokens(chunk); ++patch) {
    const mtmd_decoder_pos at = mtmd_image_tokens_get_decoder_pos(image, 0, patch);
    const mtmd_decoder_pos later = mtmd_image_tokens_get_decoder_pos(image, 1, patch);
    if (later.t != at.t + 1 || later.y != at.y + 1 || later.x != at.x + 1 || later.z != 0)
      throw UnsupportedModel("the projector is not supported: its patches' positions are of an unknown kind.");
    places.push_back({static_cast<int32_t>(at.t), static_cast<int32_t>(at.y), static_cast<int32_t>(at.x)});
  }
  return places;
}

}  // namespace

struct Projector::Library {
  mtmd::context_ptr context;
  mtmd::input_chunks_ptr chunks = nullptr;

  /// Returns false if libmtmd cannot scale the picture.
  bool Tokenize(const mtmd_bitmap* bitmap) {
    chunks.reset(mtmd_input_chunks_init());
    const mtmd_input_text text{mtmd_default_marker(), std::strlen(mtmd_default_marker()), false, true};
    return mtmd_tokenize(context.get(), chunks.get(), &text, &bitmap, 1) == 0;
  }
};

Projector::Projector(const llama_model& model, const ModelOptions& options, size_t threads)
    : width_(llama_model_n_embd_inp(&model)), micro_batch_(options.micro_batch) {
  const std::string& path = options.projector;
  RequireGguf(path, "projector");
  normalization_ = NormalizationOf(path);
  static std::once_flag is_silenced;
  std::call_once(is_silenced, mtmd_helper_log_set, KeepFirstError, nullptr);
  mtmd_context_params params = mtmd_context_params_default();
  params.use_gpu = options.gpu_layers > 0;
  params.print_timings = params.warmup = false;
  params.n_threads = static_cast<int>(threads);
  if (options.image_max_tokens > 0) params.image_max_tokens = static_cast<int>(options.image_max_tokens);
  // As in llama-server, an image whose patches see each other is scaled down until one pass holds it.
  block_ = std::min(LargestBlock(path, params), micro_batch_);
  if (block_ > 0) params.image_max_tokens = static_cast<int>(block_);
  params.cb_eval = [](ggml_tensor* node, bool asks, void* self) {
    return static_cast<Projector*>(self)->Watch(*node, asks);
  };
  params.cb_eval_user_data = this;
  TakeLoggedError();
  library_ = std::make_unique<Library>(Library{mtmd::context_ptr(mtmd_init_from_file(path.c_str(), &model, params))});
  constexpr uint32_t kSide = 64;
  const mtmd::bitmap black(kSide, kSide, std::vector<unsigned char>(size_t{3} * kSide * kSide).data());
  if (!library_->context || !library_->Tokenize(black.ptr.get()))
    throw InputError(Cat("--mmproj ", Quote(path), " is damaged, or is for another model (", TakeLoggedError(), ")."));
  for (const Chunk& chunk : Chunks()) block_ = std::max(block_, chunk.part.sees_ahead ? chunk.part.tokens : 0);
  library_->chunks = nullptr;
  if (block_ > micro_batch_)
    throw InputError(Cat("this model reads an image's ", block_, " tokens in one pass, so -ub must be at least that."));
  fingerprinter_ = std::make_unique<Fingerprinter>(path);
  fingerprinter_->Get(Coverage::kWhole);
  image_max_tokens_ = options.image_max_tokens;
}

std::string Projector::identity(Coverage coverage) const {
  return Cat("+mmproj-", fingerprinter_->Get(coverage), '-', image_max_tokens_);
}

Projector::~Projector() = default;

void Projector::Prepare(const Image& image) {
  const std::string_view bytes = image.bytes();
  if (prepared_ && prepared_->bytes() == bytes) return;
  prepared_.reset();
  TakeLoggedError();
  const mtmd::bitmap_ptr bitmap(mtmd_helper_bitmap_init_from_buf(library_->context.get(),
                                                                 reinterpret_cast<const unsigned char*>(bytes.data()),
                                                                 bytes.size(), false, mtmd_helper_init_opt_default())
                                    .bitmap);
  if (!bitmap) throw InputError(Cat(image.name(), " is damaged, or is of a kind that llama.cpp cannot decode."));
  if (!library_->Tokenize(bitmap.get()))
    throw InputError(Cat("the projector cannot take ", image.name(), " (", TakeLoggedError(), ")."));
  prepared_ = image;
}

std::vector<Projector::Chunk> Projector::Chunks() const {
  std::vector<Chunk> chunks(mtmd_input_chunks_size(library_->chunks.get()));
  for (size_t index = 0; index < chunks.size(); ++index) {
    const mtmd_input_chunk* chunk = mtmd_input_chunks_get(library_->chunks.get(), index);
    if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT) {
      size_t count = 0;
      const llama_token* text = mtmd_input_chunk_get_tokens_text(chunk, &count);
      chunks[index].text.assign(text, text + count);
      continue;
    }
    chunks[index].part = {"", mtmd_input_chunk_get_n_tokens(chunk),
                          static_cast<size_t>(mtmd_input_chunk_get_n_pos(chunk)),
                          mtmd_decode_use_non_causal(library_->context.get(), chunk)};
  }
  return chunks;
}

void Projector::Append(const Image& image, std::vector<Token>& tokens, ImageParts& parts) {
  const std::string digest = Sha256(identity(Coverage::kWhole) + Sha256(image.bytes())).substr(0, 32);
  const std::scoped_lock lock(mutex_);
  if (!layouts_.contains(digest)) {
    Prepare(image);
    if (layouts_.size() == kMaxLayouts) layouts_.clear();
    layouts_.emplace(digest, Chunks());
  }
  const std::vector<Chunk>& chunks = layouts_.at(digest);
  for (size_t index = 0; index < chunks.size(); ++index) {
    tokens.insert(tokens.end(), chunks[index].text.begin(), chunks[index].text.end());
    ImagePart part = chunks[index].part;
    if (part.tokens == 0) continue;
    if (part.sees_ahead && part.tokens > block_)
      throw InputError(Cat(image.name(), " takes ", part.tokens, " tokens, and one pass has room for ", block_, "."));
    part.id = Cat(digest, '/', index);
    part.content = std::make_shared<PartContent>(image, index);
    parts.Add(std::move(part), tokens);
  }
}

const mtmd_input_chunk* Projector::ChunkOf(const PartContent& content) {
  if (!content.image) throw Error("the image's file is no longer at hand.");
  Prepare(*content.image);
  return mtmd_input_chunks_get(library_->chunks.get(), content.chunk);
}

bool Projector::Watch(const ggml_tensor& node, bool asks) {
  // The graph pauses once a layer, to see whether it should stop. Only libmtmd knows how it scaled, padded and cut the
  // picture, so that is read back from its input.
  if (!asks) return !stop_.stop_requested();
  for (const ggml_tensor* source : node.src) {
    if (source == nullptr || std::string_view(source->name).find("inp_raw") == std::string_view::npos) continue;
    if (source->op != GGML_OP_NONE || source->type != GGML_TYPE_F32 || source->ne[2] != 3) continue;
    Planes planes{static_cast<size_t>(source->ne[0]), static_cast<size_t>(source->ne[1]), Fetch(*source)};
    // Some encoders read it twice.
    if (planes_.empty() || planes_.back().values != planes.values) planes_.push_back(std::move(planes));
  }
  return stop_.stop_possible() && (node.op == GGML_OP_SOFT_MAX || node.op == GGML_OP_FLASH_ATTN_EXT);
}

void Projector::Encode(const ImagePart& part, const std::stop_token& stop) {
  PartContent& content = *part.content;
  const std::scoped_lock own(content.mutex);
  if (!content.embeddings.empty()) return;
  const std::scoped_lock lock(mutex_);
  mtmd_context* context = library_->context.get();
  const mtmd_input_chunk* chunk = ChunkOf(content);
  stop_ = stop;
  planes_.clear();
  TakeLoggedError();
  const bool has_failed = mtmd_encode_chunk(context, chunk) != 0;
  const std::vector<Planes> planes = std::exchange(planes_, {});
  if (stop.stop_requested()) throw Cancelled();
  if (has_failed) throw Error(Cat("llama.cpp failed to encode an image (", TakeLoggedError(), ")."));
  content.places = mtmd_decode_use_mrope(context) ? PlacesOf(chunk) : std::vector<PatchPlace>();
  content.tiles.clear();
  for (const Planes& tile : planes) {
    const size_t tokens = part.tokens / planes.size();
    content.tiles.push_back(MakeTile(tile, normalization_, content.tiles.size() * tokens, tokens));
  }
  const float* embeddings = mtmd_get_output_embd(context);
  content.embeddings.assign(embeddings, embeddings + part.tokens * width_);
}

int32_t Projector::FeedStock(const ImagePart& part, llama_context& context, int32_t position) {
  Encode(part, {});
  const std::scoped_lock lock(mutex_);
  TakeLoggedError();
  if (mtmd_helper_decode_image_chunk(library_->context.get(), &context, ChunkOf(*part.content),
                                     part.content->embeddings.data(), position, 0, static_cast<int32_t>(micro_batch_),
                                     &position, nullptr, nullptr) != 0) {
    throw Error(Cat("llama.cpp failed to read an image (", TakeLoggedError(), ")."));
  }
  return position;
}

}  // namespace kvsift

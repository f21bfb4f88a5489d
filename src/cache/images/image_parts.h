#pragma once
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/sections.h"
#include "kvsift/image.h"
#include "kvsift/kept.h"
#include "kvsift/model.h"

namespace kvsift {

/// Where multi-axis RoPE puts a patch, counted from the position at which its part starts.
struct PatchPlace {
  using Scalar = int32_t;
  int32_t time;
  int32_t row;
  int32_t column;
};

/// What the model needs to read a part. The projector fills it in on first use, which takes long.
struct PartContent {
  std::optional<Image> image;  // Unset if the rest came from a cache file.
  size_t chunk = 0;            // Among libmtmd's for that image.
  std::mutex mutex = {};
  std::vector<float> embeddings = {};
  std::vector<PatchPlace> places = {};  // None for a model with one axis.
  std::vector<KeptTile> tiles = {};     // Their tokens count from the part's first.
};

/// One run of embeddings: an image, or a tile of one.
struct ImagePart {
  std::string id;  // The same for the same file and projector, in any process.
  size_t tokens;
  size_t positions;  // Fewer, with multi-axis RoPE.
  bool sees_ahead;   // Its patches all see each other, so they go through the model in one pass.
  std::shared_ptr<PartContent> content = nullptr;  // Null once it is forgotten.
};

struct SavedText;

inline constexpr size_t kKeyBytes = 8;

/// The parts of a prompt or a sequence, in order. Among its tokens, a negative one names a part and a patch of it.
class ImageParts {
 public:
  static constexpr size_t kMaxPatches = 1 << 15;
  static constexpr size_t kMaxParts = (1 << 16) - 1;

  static bool IsPatch(Token token) { return token < 0; }
  static size_t PatchOf(Token token) { return static_cast<size_t>(-1 - token) % kMaxPatches; }

  bool empty() const { return parts_.empty(); }
  /// Those that have been read whole.
  const std::vector<KeptTile>& tiles() const { return tiles_; }
  /// Takes the parts of a prompt, which starts with all that have been read.
  void Expect(ImageParts prompt) { parts_ = std::move(prompt.parts_); }
  /// Appends its patches to `tokens`. Throws InputError.
  void Add(ImagePart part, std::vector<Token>& tokens);
  bool Has(Token patch) const { return IndexOf(patch) < parts_.size() && PatchOf(patch) < Of(patch).tokens; }
  /// Whether it is a patch whose content is at hand.
  bool CanRead(Token token) const { return IsPatch(token) && Has(token) && Of(token).content; }
  const ImagePart& Of(Token patch) const { return parts_.at(IndexOf(patch)); }

  /// How many of the first tokens one pass can take: text or patches, and up to `most` unless they see ahead.
  size_t Batch(std::span<const Token> tokens, size_t most) const;
  /// Moves a count of first tokens out of a part that sees ahead: to its start if that is above 0, or else to its end.
  size_t Boundary(std::span<const Token> tokens, size_t count) const;
  bool SeesAhead(Token token) const { return IsPatch(token) && Of(token).sees_ahead; }
  /// kKeyBytes for each token, which are the same in any prompt: they tell a patch by its image, not by its number.
  std::string Keys(std::span<const Token> tokens) const;
  /// The positions that a token takes.
  int32_t Positions(Token token) const;
  /// For patches that start at `position`, that at which their part does.
  int32_t PartStart(Token patch, int32_t position) const { return position - Offset(Of(patch), PatchOf(patch)); }

  /// The sequence's tokens have grown by a pass, or shrunk to a count.
  void NoteRead(std::span<const Token> tokens);
  void TakeBack(size_t tokens);
  /// Frees the content of the parts that end among these first tokens of the sequence.
  void Forget(std::span<const Token> tokens);
  void ForgetAll();

  /// With the sequence's tokens.
  void Save(SectionWriter& out, std::span<const Token> tokens) const;
  /// `width` is that of an embedding, if the model is known. Throws DamagedData.
  static SavedText Load(const SectionReader& in, std::optional<size_t> width);

 private:
  static size_t IndexOf(Token token) { return static_cast<size_t>(-1 - token) / kMaxPatches; }
  /// To methods a part is a line, whose patches share its positions evenly.
  static int32_t Offset(const ImagePart& part, size_t patch) {
    return static_cast<int32_t>(patch * part.positions / part.tokens);
  }

  std::vector<ImagePart> parts_;
  std::vector<KeptTile> tiles_;
};

/// What a saved sequence has read.
struct SavedText {
  std::vector<Token> tokens;
  ImageParts images;
};

}  // namespace kvsift

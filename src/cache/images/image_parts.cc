#include "cache/images/image_parts.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "base/arithmetic.h"
#include "base/digest.h"

namespace kvsift {
namespace {

bool Continues(Token before, Token token) {
  return ImageParts::IsPatch(token) && token + 1 == before && ImageParts::PatchOf(token) > 0;
}

}  // namespace

void ImageParts::Add(ImagePart part, std::vector<Token>& tokens) {
  if (part.tokens > kMaxPatches)
    throw InputError(Cat("an image may take at most ", kMaxPatches, " tokens at once. Lower --image-max-tokens."));
  if (parts_.size() == kMaxParts) throw InputError(Cat("a prompt's images may have at most ", kMaxParts, " tiles."));
  for (size_t patch = 0; patch < part.tokens; ++patch)
    tokens.push_back(-1 - static_cast<Token>(parts_.size() * kMaxPatches + patch));
  parts_.push_back(std::move(part));
}

size_t ImageParts::Batch(std::span<const Token> tokens, size_t most) const {
  if (!SeesAhead(tokens[0])) tokens = tokens.first(std::min(most, tokens.size()));
  size_t count = 1;
  while (count < tokens.size() &&
         (IsPatch(tokens[0]) ? Continues(tokens[count - 1], tokens[count]) : !IsPatch(tokens[count])))
    ++count;
  return count;
}

size_t ImageParts::Boundary(std::span<const Token> tokens, size_t count) const {
  if (count == 0 || count >= tokens.size() || !SeesAhead(tokens[count])) return count;
  const size_t patch = PatchOf(tokens[count]);
  return patch < count ? count - patch : count + Batch(tokens.subspan(count), 0);
}

std::string ImageParts::Keys(std::span<const Token> tokens) const {
  std::string keys(tokens.size() * kKeyBytes, '\0');
  for (size_t index = 0; const Token token : tokens) {
    const uint64_t key = IsPatch(token) ? Checksum(std::as_bytes(std::span(Of(token).id))) + PatchOf(token) : token;
    std::memcpy(&keys[kKeyBytes * index++], &key, kKeyBytes);
  }
  return keys;
}

int32_t ImageParts::Positions(Token token) const {
  return IsPatch(token) ? Offset(Of(token), PatchOf(token) + 1) - Offset(Of(token), PatchOf(token)) : 1;
}

void ImageParts::NoteRead(std::span<const Token> tokens) {
  if (!IsPatch(tokens.back())) return;
  const ImagePart& part = Of(tokens.back());
  if (PatchOf(tokens.back()) + 1 < part.tokens) return;
  for (const KeptTile& tile : part.content->tiles)
    tiles_.emplace_back(tile).first_token += SaturatingSub(tokens.size(), part.tokens);
}

void ImageParts::TakeBack(size_t tokens) {
  std::erase_if(tiles_, [&](const KeptTile& tile) { return tile.first_token + tile.tokens > tokens; });
}

void ImageParts::Forget(std::span<const Token> tokens) {
  if (empty()) return;
  const auto newest_first = std::views::reverse(tokens);
  const auto last = std::ranges::find_if(newest_first, IsPatch);
  if (last == newest_first.end()) return;
  const size_t ended = IndexOf(*last) + (PatchOf(*last) + 1 == Of(*last).tokens ? 1 : 0);
  for (ImagePart& part : std::span(parts_).first(ended)) part.content = nullptr;
}

void ImageParts::ForgetAll() {
  for (ImagePart& part : parts_) part.content = nullptr;
}

void ImageParts::Save(SectionWriter& out, std::span<const Token> tokens) const {
  out.Array("tokens", tokens);
  if (std::ranges::none_of(tokens, IsPatch)) return;
  out.Number("images", parts_.size());
  for (size_t index = 0; const ImagePart& part : parts_) {
    const std::string name = Cat("image.", index++, '.');
    out.Array(name + "id", part.id);
    out.Array(name + "size", std::vector<uint64_t>{part.tokens, part.positions, uint64_t{part.sees_ahead}});
    if (!part.content) continue;
    const std::scoped_lock lock(part.content->mutex);
    out.Array(name + "embeddings", part.content->embeddings);
    out.Array(name + "places", part.content->places);
  }
  out.Number("tiles", tiles_.size());
  for (size_t index = 0; const KeptTile& tile : tiles_) {
    out.Array(Cat("tile.", index, ".place"), std::vector<uint64_t>{tile.first_token, tile.tokens, tile.columns});
    out.Array(Cat("tile.", index++, ".bmp"), *tile.bmp);
  }
}

SavedText ImageParts::Load(const SectionReader& in, std::optional<size_t> width) {
  SavedText text{in.Array<Token>("tokens"), {}};
  for (size_t index = 0; index < in.Number("images", kMaxParts); ++index) {
    const std::string name = Cat("image.", index, '.');
    const std::vector<uint64_t> size = in.Array<uint64_t>(name + "size", 3);
    ImagePart& part = text.images.parts_.emplace_back(ImagePart{in.Text(name + "id"), size[0], size[1], size[2] == 1});
    RequireSound(part.positions > 0 && part.positions <= part.tokens && part.tokens <= kMaxPatches, "an image's size");
    std::vector<float> embeddings = in.Array<float>(name + "embeddings");
    std::vector<PatchPlace> places = in.Array<PatchPlace>(name + "places");
    if (embeddings.empty()) continue;
    const auto is_near = [&](PatchPlace place) {
      return std::ranges::min({place.time, place.row, place.column}) >= 0 &&
             std::cmp_less_equal(std::ranges::max({place.time, place.row, place.column}), part.tokens);
    };
    RequireSound((!width || embeddings.size() == part.tokens * *width) &&
                     (places.empty() || places.size() == part.tokens) && std::ranges::all_of(places, is_near),
                 "an image's size");
    part.content = std::make_shared<PartContent>();
    part.content->embeddings = std::move(embeddings);
    part.content->places = std::move(places);
  }
  for (const Token token : text.tokens) RequireSound(!IsPatch(token) || text.images.Has(token), "a token");
  for (size_t index = 0, end = 0; index < in.Number("tiles", text.tokens.size()); ++index) {
    const std::vector<uint64_t> place = in.Array<uint64_t>(Cat("tile.", index, ".place"), 3);
    const KeptTile tile{place[0], place[1], place[2],
                        std::make_shared<const std::string>(in.Text(Cat("tile.", index, ".bmp")))};
    RequireSound(tile.first_token >= end && tile.tokens > 0 && tile.columns <= tile.tokens &&
                     tile.tokens <= std::min(SaturatingSub(text.tokens.size(), tile.first_token), kMaxPatches),
                 "a tile's place");
    end = tile.first_token + tile.tokens;
    text.images.tiles_.push_back(tile);
  }
  return text;
}

}  // namespace kvsift

#include "runtime/vision/image_parts.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/strings.h"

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
  if (!IsPatch(tokens[0]) || !Of(tokens[0]).sees_ahead) tokens = tokens.first(std::min(most, tokens.size()));
  size_t count = 1;
  while (count < tokens.size() &&
         (IsPatch(tokens[0]) ? Continues(tokens[count - 1], tokens[count]) : !IsPatch(tokens[count])))
    ++count;
  return count;
}

size_t ImageParts::Boundary(std::span<const Token> tokens, size_t count) const {
  if (count == 0 || count >= tokens.size() || !IsPatch(tokens[count]) || !Of(tokens[count]).sees_ahead) return count;
  const size_t patch = PatchOf(tokens[count]);
  return patch < count ? count - patch : count + Batch(tokens.subspan(count), 0);
}

int32_t ImageParts::Positions(std::span<const Token> tokens) const {
  int32_t total = 0;
  for (const Token token : tokens)
    total += IsPatch(token) ? Offset(Of(token), PatchOf(token) + 1) - Offset(Of(token), PatchOf(token)) : 1;
  return total;
}

void ImageParts::Extend(KvCache& cache, std::span<const Token> batch, int32_t first_position,
                        Recording recording) const {
  std::vector<int32_t> positions(IsPatch(batch[0]) ? batch.size() : 0);
  for (size_t i = 0; i < positions.size(); ++i)
    positions[i] = PartStart(batch[0], first_position) + Offset(Of(batch[i]), PatchOf(batch[i]));
  cache.Extend(batch.size(), first_position, recording);
  if (!positions.empty()) cache.PlaceNewest(positions);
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

void ImageParts::Save(const ByteWriter& out) const {
  out.Number(parts_.size());
  PartContent none;
  for (const ImagePart& part : parts_) {
    out.Array(part.id);
    for (const size_t number : {part.tokens, part.positions, size_t{part.sees_ahead}}) out.Number(number);
    PartContent& content = part.content ? *part.content : none;
    const std::scoped_lock lock(content.mutex);
    out.Array(content.embeddings);
    out.Array(content.places);
  }
}

ImageParts ImageParts::Load(ByteReader& in, std::span<const Token> tokens, std::optional<size_t> width) {
  ImageParts loaded;
  for (size_t left = in.Number(kMaxParts, "the images' count"); left > 0; --left) {
    ImagePart& part = loaded.parts_.emplace_back(
        ImagePart{in.Text("an image's name"), in.Number(kMaxPatches, "an image's size"),
                  in.Number(kMaxPatches, "an image's size"), in.Number(1, "an image's kind") == 1});
    RequireSound(part.positions > 0 && part.positions <= part.tokens, "an image's size");
    std::vector<float> embeddings = in.Array<float>("an image's size");
    std::vector<PatchPlace> places = in.Array<PatchPlace>("an image's size");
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
  for (const Token token : tokens) RequireSound(!IsPatch(token) || loaded.Has(token), "a token");
  return loaded;
}

}  // namespace kvsift

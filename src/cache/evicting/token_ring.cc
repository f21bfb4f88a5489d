#include "cache/evicting/token_ring.h"

#include <algorithm>
#include <utility>

#include "kernels/entries.h"

namespace kvsift {

TokenRing::TokenRing(std::shared_ptr<PagePool> pool, CacheType type, size_t capacity, std::vector<size_t> widths)
    : pool_(std::move(pool)), type_(type), widths_(std::move(widths)) {
  Resize(capacity);
}

void TokenRing::Resize(size_t capacity) {
  layers_.clear();
  recorded_ = 0;
  capacity_ = capacity;
  if (capacity == 0) return;
  for (const size_t width : widths_) layers_.emplace_back(pool_, capacity * width * ElementBytes(type_));
}

size_t TokenRing::bytes() const {
  size_t total = 0;
  for (const PageList& layer : layers_) total += layer.bytes();
  return total;
}

void TokenRing::PrepareWrite() {
  for (PageList& layer : layers_) layer.PrepareWrite(0, 1);
}

void TokenRing::Advance(size_t tokens) { recorded_ = std::min(recorded_ + tokens, capacity_); }

void TokenRing::Retract(size_t tokens) {
  recorded_ = SaturatingSub(recorded_, tokens);
  if (recorded_ == 0) Forget();
}

void TokenRing::Forget() {
  for (PageList& layer : layers_) layer.Truncate(0);
  recorded_ = 0;
}

std::byte* TokenRing::At(size_t layer, size_t source, size_t offset) const {
  return layers_[layer].data()[0] + (source % capacity_ * widths_[layer] + offset) * ElementBytes(type_);
}

void TokenRing::Write(size_t layer, size_t source, size_t offset, std::span<const float> values) const {
  EncodeFloats(values, type_, At(layer, source, offset));
}

void TokenRing::Read(size_t layer, size_t source, size_t offset, std::span<float> values) const {
  DecodeFloats(At(layer, source, offset), type_, values);
}

void TokenRing::Save(SectionWriter& out, const std::string& name, size_t end) const {
  out.Number(name + "tokens", recorded_);
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const size_t row = widths_[layer] * ElementBytes(type_);
    const ByteWriter& rows = out.Open(Cat(name, "layer.", layer), CacheTypeName(type_), recorded_ * row);
    for (size_t source = end - recorded_; source < end; ++source) rows.Bytes(At(layer, source, 0), row);
  }
}

void TokenRing::Load(const SectionReader& in, const std::string& name, size_t end) {
  recorded_ = in.Number(name + "tokens", std::min(capacity_, end));
  if (recorded_ > 0) PrepareWrite();
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const size_t row = widths_[layer] * ElementBytes(type_);
    ByteReader rows = in.Open(Cat(name, "layer.", layer), CacheTypeName(type_), row, recorded_);
    for (size_t source = end - recorded_; source < end; ++source) rows.Bytes(At(layer, source, 0), row);
  }
}

}  // namespace kvsift

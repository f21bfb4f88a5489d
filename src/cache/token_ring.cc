#include "cache/token_ring.h"

#include <algorithm>
#include <utility>

#include "kernels/entries.h"

namespace kvsift {

TokenRing::TokenRing(const std::shared_ptr<PagePool>& pool, CacheType type, size_t window, std::vector<size_t> widths)
    : type_(type), window_(window), widths_(std::move(widths)) {
  if (window == 0) return;
  for (const size_t width : widths_) layers_.emplace_back(pool, window * width * ElementBytes(type));
}

size_t TokenRing::bytes() const {
  size_t total = 0;
  for (const PageList& layer : layers_) total += layer.bytes();
  return total;
}

void TokenRing::PrepareWrite() {
  for (PageList& layer : layers_) layer.PrepareWrite(0, 1);
}

void TokenRing::Advance(size_t tokens) { recorded_ = std::min(recorded_ + tokens, window_); }

void TokenRing::Retract(size_t tokens) {
  recorded_ = Excess(recorded_, tokens);
  if (recorded_ == 0) Forget();
}

void TokenRing::Forget() {
  for (PageList& layer : layers_) layer.Truncate(0);
  recorded_ = 0;
}

std::byte* TokenRing::At(size_t layer, size_t source, size_t offset) const {
  return layers_[layer].data()[0] + (source % window_ * widths_[layer] + offset) * ElementBytes(type_);
}

void TokenRing::Write(size_t layer, size_t source, size_t offset, std::span<const float> values) const {
  EncodeFloats(values, type_, At(layer, source, offset));
}

void TokenRing::Read(size_t layer, size_t source, size_t offset, std::span<float> values) const {
  DecodeFloats(At(layer, source, offset), type_, values);
}

void TokenRing::Save(const ByteWriter& out, size_t end) const {
  out.Number(recorded_);
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (size_t source = end - recorded_; source < end; ++source) {
      out.Bytes(At(layer, source, 0), widths_[layer] * ElementBytes(type_));
    }
  }
}

void TokenRing::Load(ByteReader& in, size_t end) {
  recorded_ = in.Number(std::min(window_, end), "a window's length");
  if (recorded_ > 0) PrepareWrite();
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (size_t source = end - recorded_; source < end; ++source) {
      in.Bytes(At(layer, source, 0), widths_[layer] * ElementBytes(type_));
    }
  }
}

}  // namespace kvsift

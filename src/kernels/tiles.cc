#include "kernels/tiles.h"

#include <atomic>

#include "platform/cpu_features.h"

namespace kvsift {
namespace {

/// With fewer, unpacking costs more than the tiles save.
constexpr size_t kLeastTileRows = 24;

std::atomic<bool> tiles_allowed = true;

bool HasTiles() {
  static const bool has = AcquireTiles();
  return has;
}

/// An f32 cache is for those who want every bit.
bool FitsTiles(const PageLayout& layout) {
  return layout.key_type != CacheType::kF32 && layout.value_type != CacheType::kF32 && !layout.has_moves &&
         layout.key_stride() % kBlockChannels == 0 && layout.value_stride() % kBlockChannels == 0;
}

}  // namespace

bool UsesTiles() { return tiles_allowed && HasTiles(); }

void AllowTiles(bool allowed) { tiles_allowed = allowed; }

bool SuitsTiles(const AttendJob& job) {
  return !job.keeps_bits && job.rows() >= kLeastTileRows && job.head.narrow_pages == 0 && FitsTiles(job.head.layout) &&
         UsesTiles();
}

size_t TileScratchFloats(const PageLayout& layout) {
  if (!HasTiles() || !FitsTiles(layout)) return 0;
  return kTileBlock * (layout.key_stride() + layout.value_stride()) + 2 * kTileRows * kTileWeightStride +
         kMaxJobRows * (layout.key_stride() + StateStride(layout));
}

#ifdef __x86_64__
namespace {

// GCC's intrinsics do not tell it that these touch memory.
template <int kTile>
void LoadTile(const float* from, size_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void StartSums(const TileProduct& product, const float* from) {
  if (product.accumulates) return LoadTile<kTile>(from, product.result_stride);
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}

template <int kTile>
void StoreTile(const TileProduct& product, size_t offset) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(product.result + offset), "r"(product.result_stride), "i"(kTile)
               : "memory");
}

/// Tiles 0 to 3 are the sums, 4 and 5 the left rows, and 6 and 7 the right columns.
template <int kRow, int kColumn>
void AddTileProduct() {
  asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(6 + kColumn), "i"(4 + kRow), "i"(2 * kRow + kColumn));
}

/// Takes other left tiles, against the right ones that are there.
template <bool kHasSecondRow>
void AddRows(const float* left, size_t stride) {
  LoadTile<4>(left, stride);
  AddTileProduct<0, 0>();
  AddTileProduct<0, 1>();
  if (!kHasSecondRow) return;
  LoadTile<5>(left + kTileRows * stride, stride);
  AddTileProduct<1, 0>();
  AddTileProduct<1, 1>();
}

template <bool kHasSecondRow>
void MultiplyTiles(const TileProduct product) {
  const size_t stride = product.left_stride;
  const size_t below = kTileRows * product.result_stride;
  StartSums<0>(product, product.result);
  StartSums<1>(product, product.result + kWidestVector);
  if (kHasSecondRow) StartSums<2>(product, product.result + below);
  if (kHasSecondRow) StartSums<3>(product, product.result + below + kWidestVector);
  for (size_t step = 0; step < product.steps; ++step) {
    const float* left = product.left + step * 2 * kWidestVector;
    const float* right = product.right + step * 4 * kTileFloats;
    LoadTile<6>(right, kWidestVector);
    LoadTile<7>(right + kTileFloats, kWidestVector);
    AddRows<kHasSecondRow>(left + kWidestVector, stride);
    AddRows<kHasSecondRow>(left, stride);
    LoadTile<6>(right + 2 * kTileFloats, kWidestVector);
    AddTileProduct<0, 0>();
    if (kHasSecondRow) AddTileProduct<1, 0>();
    LoadTile<7>(right + 3 * kTileFloats, kWidestVector);
    AddTileProduct<0, 1>();
    if (kHasSecondRow) AddTileProduct<1, 1>();
    // The product of the low parts matters only to logits, whose errors the exponential magnifies.
    if (!product.accumulates) AddRows<kHasSecondRow>(left + kWidestVector, stride);
  }
  StoreTile<0>(product, 0);
  StoreTile<1>(product, kWidestVector);
  if (kHasSecondRow) StoreTile<2>(product, below);
  if (kHasSecondRow) StoreTile<3>(product, below + kWidestVector);
}

}  // namespace

Tiles::Tiles() {
  alignas(64) std::array<uint8_t, 64> shapes{1};
  for (size_t tile = 0; tile < 8; ++tile) {
    shapes[16 + 2 * tile] = kWidestVector * sizeof(float);
    shapes[48 + tile] = kTileRows;
  }
  asm volatile("sttilecfg %0" : "=m"(former_shapes_));
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

Tiles::~Tiles() { asm volatile("ldtilecfg %0" ::"m"(former_shapes_)); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it may run only while the tiles are held.
void Tiles::Multiply(const TileProduct& product, size_t rows) const {
  rows > kTileRows ? MultiplyTiles<true>(product) : MultiplyTiles<false>(product);
}
#endif

}  // namespace kvsift

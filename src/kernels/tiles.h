// Intel's AMX, whose registers are tiles of 16 rows, and which multiplies them as bf16.
#pragma once
#include <array>

#include "kernels/attend.h"

namespace kvsift {

inline constexpr size_t kTileRows = 16;
inline constexpr size_t kTileFloats = kTileRows * kWidestVector;

/// Entries that are unpacked into tiles at once.
inline constexpr size_t kTileBlock = 128;
/// The padding spreads a tile's rows over the cache's sets.
inline constexpr size_t kTileWeightStride = kTileBlock + kWidestVector;

/// Whether the CPU has them and the system lends them.
bool UsesTiles();
/// Lets tests and benchmarks reach the other kernels on such a CPU.
void AllowTiles(bool allowed);

bool SuitsTiles(const AttendJob& job);
size_t TileScratchFloats(const PageLayout& layout);

/// The bf16 numbers of a float's *split* add up to it within 2^-16, and to an f16 exactly. Two vectors of floats are
/// split into a vector of their high parts and one of their low parts, each lane of which holds a pair.
struct TileProduct {
  const float* left;  // Rows of splits.
  size_t left_stride;
  const float* right;  // For each step, two tiles of high parts and two of low ones.
  size_t steps;        // Of 32 numbers.
  float* result;       // 32 columns.
  size_t result_stride;
  bool accumulates;
};

/// Holds the calling thread's tiles. ggml shapes them once for each thread, so its shapes are put back.
class Tiles {
 public:
  Tiles();
  ~Tiles();
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

  /// For 16 or 32 rows.
  void Multiply(const TileProduct& product, size_t rows) const;

 private:
  alignas(64) std::array<uint8_t, 64> former_shapes_{};
};

}  // namespace kvsift

// A ggml backend for tests: the CPU's arithmetic, behind memory that the host cannot touch. It refuses what CUDA
// refuses, and stops the process where CUDA would go wrong in silence.
//
// A program loads it by GGML_BACKEND_PATH. KVSIFT_SIMULATED_GPUS lists each device's MiB, such as 512,512.
#pragma once
#include <cstddef>

namespace kvsift::simulated {

/// Of all the devices together.
struct Counts {
  size_t synchronisations = 0;  // The times that the host has waited, also for a copy.
  size_t graphs = 0;
  size_t changed_graphs = 0;  // Those that CUDA could not have replayed.
  size_t nodes = 0;           // Without views.
  size_t uploaded_bytes = 0;
  size_t downloaded_bytes = 0;
  size_t attended = 0;    // By flash attention: rows, times tokens, times KV heads.
  size_t peak_bytes = 0;  // Of the fullest device.
};

/// Adds the devices to ggml's, once.
void Register();
/// Since the last call.
Counts TakeCounts();

struct Card {
  size_t bytes = size_t{4} << 30;
  bool is_unified = false;      // It can use the host's memory in place, as Apple's do.
  bool has_small_heads = true;  // Of 32 channels, which CUDA lacks and the tiny test models have.
};

/// For the first device. No model may be using it.
void SetCard(const Card& card);
size_t UsedBytes();

}  // namespace kvsift::simulated

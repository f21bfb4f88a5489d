#pragma once
#include <string>

#include "ggml-backend.h"

namespace kvsift {

/// Starts llama.cpp, once, and returns its CPU device. Its log is silenced, but for what TakeLoggedError keeps.
ggml_backend_dev_t CpuDevice();

/// The callback behind that, for another library's log.
void KeepFirstError(ggml_log_level level, const char* text, void* unused);

/// The first error that llama.cpp has logged on this thread since the last call, as one line.
std::string TakeLoggedError();

/// Such as "CUDA0 (NVIDIA GeForce RTX 3060)".
std::string DeviceName(ggml_backend_dev_t device);

/// A function of the CPU backend. Builds that load their backends at run time export none to the linker.
void* CpuFunctionAddress(const char* name);

template <typename Function>
Function* CpuFunction(const char* name) {
  return reinterpret_cast<Function*>(CpuFunctionAddress(name));
}

}  // namespace kvsift

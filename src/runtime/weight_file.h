#pragma once
#include <cstddef>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "ggml.h"
#include "kernels/matrix.h"

namespace kvsift {

/// Reads a model's matrices from its GGUF file or files, because llama.cpp may have repacked the copies in memory.
/// Safe to use from several threads.
class WeightFile {
 public:
  explicit WeightFile(std::string path) : path_(std::move(path)) {}

  /// The tensor, whose rows have `columns` numbers, as floats. Throws Error if the file has gone or changed.
  Matrix Read(const std::string& name, size_t columns);

 private:
  struct Place {
    std::string path;
    size_t offset;
    ggml_type type;
    size_t rows;
    size_t columns;
  };

  /// Notes where the file's tensors are.
  void Index(const std::string& path);
  [[noreturn]] void Fail() const;

  std::string path_;
  std::mutex mutex_;
  std::map<std::string, Place> places_;  // Filled on first use.
};

}  // namespace kvsift

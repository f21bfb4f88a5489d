#pragma once
#include <mutex>
#include <vector>

#include "kvsift/model.h"

namespace kvsift::server {

/// The model's LoRA adapters, with the scales for requests that bring none. Safe to use from several threads.
class Adapters {
 public:
  explicit Adapters(std::vector<LoraAdapter> adapters) : adapters_(std::move(adapters)) {}

  std::vector<LoraAdapter> List() const {
    const std::scoped_lock lock(mutex_);
    return adapters_;
  }
  void SetScales(const std::vector<float>& scales) {
    const std::scoped_lock lock(mutex_);
    for (size_t index = 0; index < adapters_.size(); ++index) adapters_[index].scale = scales[index];
  }

 private:
  mutable std::mutex mutex_;
  std::vector<LoraAdapter> adapters_;
};

}  // namespace kvsift::server

#pragma once
#include <cstddef>
#include <functional>
#include <memory>

#include "ggml-cpp.h"

namespace kvsift {

/// The one pool of threads that llama.cpp, the kernels and the methods all run on: two pools would spin against each
/// other. Not for concurrent use.
class ThreadTeam {
 public:
  explicit ThreadTeam(size_t threads);
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  size_t size() const { return size_; }
  ggml_threadpool_t pool() const { return pool_.get(); }

  /// A ParallelFor.
  void For(size_t count, const std::function<void(size_t)>& job) const;
  /// Calls `job(index, count)` on each of `count` threads at once, so that they may wait for each other. It must not
  /// throw.
  void Together(const std::function<void(size_t, size_t)>& job) const;
  /// Runs one node of another graph, whose sources are ready.
  void Compute(ggml_tensor node) const;

 private:
  size_t size_;
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_;
  ggml_backend_ptr backend_;
};

}  // namespace kvsift

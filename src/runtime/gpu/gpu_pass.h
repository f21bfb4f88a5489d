#pragma once
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "runtime/gpu/staged_attention.h"
#include "runtime/gpu/tap.h"

namespace kvsift {

/// A forward pass's work on the GPUs. It notes which of llama.cpp's nodes are to be replaced, and runs each graph with
/// the replacements in it.
class GpuPass {
 public:
  explicit GpuPass(const ThreadTeam& team) : team_(team) {}
  GpuPass(const GpuPass&) = delete;
  GpuPass& operator=(const GpuPass&) = delete;

  /// End must follow, even if it throws MemoryError.
  void Begin(std::span<const BatchItem> items, const std::stop_token& stop);
  /// Whether there is no room to stage some full cache, so that the host attends to all that it holds.
  bool attends_on_host() const { return attends_on_host_; }
  /// Null unless this pass stages.
  StagedAttention* staged(const Gpu& gpu) const;

  /// In the graph's order.
  void Replace(const ggml_tensor& node, Gpu& gpu, std::function<void(GpuWork&)> build);
  const GpuTap::Handler& handler() const { return handler_; }
  /// Once llama.cpp has waited for the devices.
  void Unlock() { locks_.clear(); }

  /// Returns what made its results void, if anything.
  std::exception_ptr End(bool has_failed);

 private:
  struct Replacement {
    const ggml_tensor* node;
    Gpu* gpu;
    std::function<void(GpuWork&)> build;
  };

  ggml_status Compute(ggml_backend_t backend, ggml_cgraph& graph) noexcept;

  const ThreadTeam& team_;
  const GpuTap::Handler handler_ = std::bind_front(&GpuPass::Compute, this);
  bool attends_on_host_ = false;
  std::map<const Gpu*, std::unique_ptr<StagedAttention>> staged_;
  std::deque<Replacement> replacements_;
  /// A fork on another thread could move the rows that queued nodes are going to use.
  std::vector<std::unique_lock<std::mutex>> locks_;
  std::exception_ptr failure_ = nullptr;
};

}  // namespace kvsift

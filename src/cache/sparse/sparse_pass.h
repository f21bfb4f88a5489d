#pragma once
#include <atomic>
#include <exception>
#include <memory>
#include <vector>

#include "cache/spill/exact_pass.h"

namespace kvsift {

/// The attention of a sparse share whose cache has spilled. What it reads depends on each layer's queries, so it cannot
/// read ahead as an ExactPass does: the team chooses a head's pages, and then reads and attends by turns.
class SparsePass {
 public:
  /// `borrowing` is the share of the steps that borrow. Throws MemoryError.
  void Begin(std::span<const ExactPass::Step> steps, const PassShare& share, const PassShare& borrowing,
             size_t threads);
  bool is_active() const { return share_ != nullptr; }
  /// The whole team calls it at once, for each step in turn. It does not throw.
  void Attend(size_t step, Rows<const float> queries, Rows<float> output, Worker worker);
  /// Frees the buffers. Returns what made the results void, if anything.
  std::exception_ptr End();

 private:
  std::span<uint8_t> ChosenBy(size_t tile) { return {&chosen_[tile * pages_], pages_}; }
  /// Reads those pages of an extent that any tile has chosen, and leaves their addresses in `addresses_`.
  void Read(HeadId id, size_t extent, size_t tiles);
  void AwaitTeam(Worker worker);

  std::span<const ExactPass::Step> steps_;
  const PassShare* share_ = nullptr;
  size_t borrowing_tokens_ = 0;
  size_t pages_ = 0;
  std::vector<size_t> first_pages_;  // Of each extent.
  std::vector<uint8_t> chosen_;
  std::vector<std::byte*> addresses_;
  size_t worker_floats_ = 0;
  hwy::AlignedVector<float> worker_memory_;
  std::unique_ptr<PageList> buffers_;
  std::unique_ptr<PageList> states_;
  std::atomic<size_t> arrivals_ = 0;
  std::atomic<size_t> bytes_read_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_ = nullptr;  // Set by the thread that set `has_failed_`.
};

}  // namespace kvsift

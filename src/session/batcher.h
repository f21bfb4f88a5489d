#pragma once
#include <array>
#include <functional>
#include <memory_resource>
#include <vector>

#include "session/passes.h"

namespace kvsift {

/// Passes, and how they stand.
struct Strand {
  /// As Passes::Resume, but it keeps the outcome.
  void Resume(std::exception_ptr last_failure = nullptr);
  /// Does the DiskWork that it wants, and returns what that threw.
  std::exception_ptr DoDiskWork() const;

  Passes passes;
  std::stop_token stop = {};
  bool is_done = false;
  std::exception_ptr failure = nullptr;
};

/// Takes strands that each want a forward pass, and runs them in as few as can be.
class Batcher {
 public:
  /// One step, which resumes every strand that it has served. It takes a micro-batch of the prompts, and all of the
  /// others that need not wait. Returns how many of those it took.
  size_t Step(std::span<Strand* const> ready);

 private:
  /// Runs those of `chosen_` that fit in one pass with the first, and removes them.
  void RunPass();
  void Serve(std::span<Strand* const> strands);

  /// A prompt's pass, or one over the disk, takes as long as dozens of steps. So steps get time, rather than turns.
  double owed_seconds_ = 0;
  size_t prompt_steps_ = 0;
  std::array<std::byte, 4096> memory_;  // So that a step allocates nothing.
  std::pmr::monotonic_buffer_resource arena_{memory_.data(), memory_.size()};
  std::pmr::vector<Strand*> chosen_{&arena_};
};

/// Runs them all to their ends, in passes that they share, and then throws the first failure.
Passes Together(std::vector<Passes> all);

/// Runs them all to their ends on this thread, or throws the first failure. `on_step` follows each step.
void RunTogether(std::span<Strand> strands, const std::function<void()>& on_step = {});

}  // namespace kvsift

#include "session/batcher.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace kvsift {
namespace {

/// The share of a prompt's time that steps get after it.
constexpr double kStepShare = 0.125;

const ForwardPass& WantOf(const Strand* strand) { return strand->passes.forward(); }

bool IsPrompt(const Strand* strand) { return WantOf(strand).role == TokenRole::kPrompt; }

bool IsSlow(const Strand* strand) { return IsPrompt(strand) || WantOf(strand).items[0].cache->full().is_remote(); }

size_t TokensOf(const Strand* strand) {
  size_t tokens = 0;
  for (const BatchItem& item : WantOf(strand).items) tokens += item.tokens;
  return tokens;
}

/// Each branch counts as one.
size_t SequencesOf(const Strand* strand) {
  size_t sequences = 0;
  for (const BatchItem& item : WantOf(strand).items) sequences += 1 + item.tree.branches();
  return sequences;
}

/// Apart from the room that they take.
bool MayShare(const Strand* first, const Strand* other) {
  const Engine& engine = *WantOf(first).engine;
  const auto has_patches = [](const Strand* strand) {
    return ImageParts::IsPatch(WantOf(strand).items[0].cache->tokens().back());
  };
  return IsPrompt(first) == IsPrompt(other) && !has_patches(first) && !has_patches(other) &&
         &engine.weights() == &WantOf(other).engine->weights() &&
         engine.adapter_scales() == WantOf(other).engine->adapter_scales() &&
         (!engine.needs_equal_items() || WantOf(first).items[0].tokens == WantOf(other).items[0].tokens) &&
         (!engine.needs_equal_items() || TokensOf(first) == TokensOf(other));
}

/// The strands of one forward pass.
struct Sharers {
  /// Returns false if it has to wait for another pass.
  bool Add(Strand* strand) {
    const Engine& engine = *WantOf(strand).engine;
    const bool fits = sequences + SequencesOf(strand) <= engine.pass_sequences() &&
                      tokens + TokensOf(strand) <= (IsPrompt(strand) ? engine.micro_batch() : engine.pass_outputs());
    if (count > 0 && (!fits || !MayShare(all[0], strand))) return false;
    sequences += SequencesOf(strand);
    tokens += TokensOf(strand);
    all.at(count++) = strand;
    return true;
  }
  std::span<Strand* const> strands() const { return std::span(all).first(count); }

  std::array<Strand*, kMaxPassSequences> all{};
  size_t count = 0;
  size_t sequences = 0;
  size_t tokens = 0;
};

/// Gives a strand the outcome of what it wanted.
Passes Fulfil(std::span<Strand* const> strands, auto wanted) {
  std::exception_ptr failure = nullptr;
  try {
    co_yield wanted;
  } catch (...) {
    failure = std::current_exception();
  }
  for (Strand* strand : strands) strand->Resume(failure);
}

}  // namespace

Passes Together(std::vector<Passes> all) {
  std::vector<Strand> strands;
  strands.reserve(all.size());
  for (Passes& passes : all) strands.emplace_back(std::move(passes)).Resume();
  for (size_t going = strands.size(); going > 0;) {
    Sharers sharers;
    std::vector<BatchItem> items;
    for (Strand& strand : strands) {
      const std::array alone = {&strand};
      while (!strand.is_done && strand.passes.disk_work() != nullptr)
        co_yield Fulfil(alone, *strand.passes.disk_work());
      if (!strand.is_done && sharers.Add(&strand)) std::ranges::copy(WantOf(&strand).items, std::back_inserter(items));
    }
    going = sharers.count;
    if (going > 0)
      co_yield Fulfil(sharers.strands(),
                      ForwardPass{WantOf(sharers.all[0]).engine, items, WantOf(sharers.all[0]).role});
  }
  for (const Strand& strand : strands) {
    if (strand.failure) std::rethrow_exception(strand.failure);
  }
}

void Strand::Resume(std::exception_ptr last_failure) try {
  is_done = !passes.Resume(std::move(last_failure));
} catch (...) {
  is_done = true;
  failure = std::current_exception();
}

std::exception_ptr Strand::DoDiskWork() const try {
  (*passes.disk_work())();
  return nullptr;
} catch (...) {
  return std::current_exception();
}

void Batcher::Serve(std::span<Strand* const> strands) {
  std::array<BatchItem, kMaxPassSequences> items{};
  auto* end = items.begin();
  for (const Strand* strand : strands) end = std::ranges::copy(WantOf(strand).items, end).out;
  std::exception_ptr failure = nullptr;
  try {
    if (strands[0]->stop.stop_requested()) throw Cancelled();
    WantOf(strands[0]).engine->Forward({items.begin(), end}, strands[0]->stop, WantOf(strands[0]).role);
  } catch (...) {
    failure = std::current_exception();
  }
  for (Strand* const& strand : strands) {
    // Alone, each shows whether the fault is its own.
    if (failure && strands.size() > 1) {
      Serve({&strand, 1});
      continue;
    }
    if (WantOf(strand).sharers != nullptr) *WantOf(strand).sharers = strands.size();
    strand->Resume(failure);
  }
}

void Batcher::RunPass() {
  const bool has_prompts = IsPrompt(chosen_.front());
  Sharers sharers;
  std::erase_if(chosen_, [&](Strand* strand) { return sharers.Add(strand) || (has_prompts && IsPrompt(strand)); });
  Serve(sharers.strands());
}

size_t Batcher::Step(std::span<Strand* const> ready) {
  const auto is_draft = [](const Strand* strand) { return WantOf(strand).role == TokenRole::kDraft; };
  const bool has_drafts = std::ranges::any_of(ready, is_draft);
  if (std::ranges::all_of(ready, IsSlow)) owed_seconds_ = 0;
  // Passes over the disk wait for each other's drafts, so that they share the reading.
  chosen_.clear();
  std::ranges::copy_if(ready, std::back_inserter(chosen_), [&](const Strand* strand) {
    return !IsSlow(strand) || (owed_seconds_ <= 0 && (IsPrompt(strand) || !has_drafts));
  });
  const size_t generating = chosen_.size() - std::ranges::count_if(chosen_, IsPrompt);
  const double share = std::ranges::any_of(chosen_, IsPrompt) ? kStepShare
                       : std::ranges::any_of(chosen_, IsSlow) ? 1
                                                              : -1;
  // The prompts go last, and take turns at being the first of those.
  const auto prompts = std::ranges::partition(chosen_, std::not_fn(IsPrompt));
  if (!prompts.empty())
    std::ranges::rotate(prompts, prompts.begin() + static_cast<ptrdiff_t>(prompt_steps_++ % prompts.size()));
  const Stopwatch watch;
  while (!chosen_.empty()) RunPass();
  owed_seconds_ = std::max(0.0, owed_seconds_ + share * watch.seconds());
  return generating;
}

void RunTogether(std::span<Strand> strands, const std::function<void()>& on_step) {
  Batcher batcher;
  std::array<std::byte, 256> memory;
  std::pmr::monotonic_buffer_resource arena(memory.data(), memory.size());
  std::pmr::vector<Strand*> ready(&arena);
  for (Strand& strand : strands) strand.Resume();
  do {
    ready.clear();
    for (Strand& strand : strands) {
      while (!strand.is_done && strand.passes.disk_work() != nullptr) strand.Resume(strand.DoDiskWork());
      if (!strand.is_done) ready.push_back(&strand);
    }
    if (on_step) on_step();
    for (const Strand& strand : strands) {
      if (strand.failure) std::rethrow_exception(strand.failure);
    }
    batcher.Step(ready);
  } while (!ready.empty());
}

}  // namespace kvsift

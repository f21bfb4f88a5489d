// What the benchmarks of a long text's saved cache share.
#pragma once
#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/stopwatch.h"
#include "eval/random_tokens.h"
#include "platform/machine.h"
#include "platform/read_queue.h"
#include "runtime/templates/chat_frame.h"
#include "session/generate.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "store/cache_file.h"

namespace kvsift {

/// They suit any story, and none asks for a quotation.
inline constexpr std::array kQuestions = {"Summarise this text in detail.",
                                          "Describe the main character, and what kind of person they are.",
                                          "Explain why this text was written, and for whom.",
                                          "What dangers does the text describe? Explain each.",
                                          "Describe the places where it happens.",
                                          "Write a short review of this text for a newspaper.",
                                          "What does the text say about society? Give reasons.",
                                          "Tell a child what happens at the start.",
                                          "List five questions that a teacher could ask about it.",
                                          "Who are the other characters, and what do they do?"};

inline double Seconds(const std::function<void()>& work) {
  const Stopwatch watch;
  work();
  return watch.seconds();
}

double Over(auto amount, auto whole) { return static_cast<double>(amount) / static_cast<double>(whole); }

/// The time to read a file once with direct I/O, four mebibytes at a time.
inline double StreamingSeconds(const std::string& path) {
  constexpr size_t kBytes = size_t{1} << 20;
  const File opened = OpenForReading(path, "cache file");
  const DiskFile file(opened.get(), path);
  const size_t size = FileSize(opened.get());
  const Sectors buffers = AllocateSectors(4 * kBytes);
  ReadQueue queue;
  size_t offset = 0;
  const std::function<void(size_t)> submit = [&](size_t tag) {
    for (bool is_pending = false; !is_pending && offset < size; offset += kBytes)
      is_pending =
          queue.Submit(tag, {&file, offset, {&buffers[tag * kBytes], kBytes}, std::min(kBytes, size - offset)});
  };
  return Seconds([&] {
    for (size_t tag = 0; tag < 4; ++tag) submit(tag);
    while (queue.pending() > 0) queue.Collect({}, submit);
  });
}

inline Sequence Open(const Model& model, const std::string& path, const Compression& compression) {
  return CacheFile(path, Checks::kButCheckedPages).Load(MakePlan(model, compression), nullptr);
}

inline Sequence Asked(Sequence fork, const std::string& question) {
  const Model& model = fork.plan->model;
  Drive(Prefiller(fork).Append(PromptForQuestion(model, question, fork.collector.frame.turn_end, {})));
  return fork;
}

inline Generation Answer(Sequence& sequence, const Sampling& sampling) {
  return Generate(std::array{&sequence}, sampling, {})[0];
}

/// What some work adds to the resident memory at its peak.
class ResidentPeak {
 public:
  ResidentPeak() { Resume(); }
  void Resume() {
    TrimHeap();
    ResetPeakResidentBytes();
    base_ = SaturatingSub(ResidentBytes(), held_);
    mapped_ = MappedBytes();
  }
  size_t Pause() {
    // The system may have dropped some of the weights' pages, and they would count as they come back.
    base_ += SaturatingSub(MappedBytes(), mapped_);
    most_ = std::max(most_, SaturatingSub(PeakResidentBytes(), base_));
    TrimHeap();
    held_ = SaturatingSub(ResidentBytes(), base_);
    return most_;
  }

 private:
  static size_t MappedBytes() { return SaturatingSub(ResidentBytes(), AnonymousBytes()); }

  size_t mapped_ = 0;
  size_t base_ = 0;
  size_t held_ = 0;
  size_t most_ = 0;
};

/// A pass that verifies a draft of so many tokens, on a fork.
inline void VerifyAnyTokens(Sequence fork, size_t tokens) {
  fork.Append(RandomTokens(fork.plan->model, tokens, 1), {}, TokenRole::kReply);
  const BatchItem item{.cache = &fork.cache, .tokens = tokens, .attends_to_full = true, .drafted = tokens - 1};
  fork.plan->engine().Forward({&item, 1}, {}, TokenRole::kReply);
}

/// The exit code of a benchmark whose arguments are a model, a text, its cache and at least one part.
inline int RunParts(const std::vector<std::string>& arguments, void (*run)(const std::vector<std::string>&),
                    const char* usage) try {
  if (arguments.size() < 4) {
    std::fputs(usage, stderr);
    return 2;
  }
  run(arguments);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

/// Decodes under each row's setting, in turn with the others and with stock llama.cpp.
void MeasureDecoding(const Model& model, const std::string& path, std::span<const std::string> rows);

}  // namespace kvsift

// Drafters only propose tokens. A pass over the full cache draws the real ones, so none can change an answer.
#pragma once
#include "runtime/drafting/draft_model.h"
#include "session/decoder.h"
#include "session/drafting/draft.h"

namespace kvsift {

/// Guesses one reply's next tokens from logits that are nearly the model's.
class Drafter {
 public:
  Drafter(Sequence& sequence, Decoder& decoder, DraftPace& pace)
      : sequence_(sequence), decoder_(decoder), pace_(pace) {}
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;
  virtual ~Drafter() = default;

  DraftPace& pace() const { return pace_; }
  /// What one of its steps should take. Allocates nothing.
  virtual double StepSeconds(size_t sharers) const = 0;
  virtual Passes Propose(Draft& draft) = 0;

 protected:
  Sequence& sequence_;
  Decoder& decoder_;
  DraftPace& pace_;
};

/// The model itself, over the heads alone: a working set, or what a method keeps.
class SelfDrafter final : public Drafter {
 public:
  SelfDrafter(Sequence& sequence, Decoder& decoder) : Drafter(sequence, decoder, sequence.pace) {}

  /// Whether the heads hold a part of the full cache.
  bool is_ready() const;
  double StepSeconds(size_t sharers) const override;
  Passes Propose(Draft& draft) override;
};

/// A smaller model, on a cache of its own.
class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(Sequence& sequence, Decoder& decoder, DraftModel& model)
      : Drafter(sequence, decoder, sequence.helper_pace), model_(model), window_(model.Resume(sequence.cache)) {}

  double StepSeconds(size_t sharers) const override;
  Passes Propose(Draft& draft) override;
  /// Leaves its cache for the next reply.
  void Finish() { model_.Keep(sequence_.cache, window_); }

 private:
  DraftModel& model_;
  DraftModel::Window window_;
};

/// The model's MTP head.
class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(Sequence& sequence, Decoder& decoder) : Drafter(sequence, decoder, sequence.helper_pace) {}

  double StepSeconds(size_t sharers) const override;
  /// Proposes nothing unless it has the output at the token before the root.
  Passes Propose(Draft& draft) override;
  /// Takes the last layer's output for `count` tokens from `first` on.
  void Note(size_t first, size_t count, std::span<const float> hidden);

 private:
  std::vector<float> hidden_;
  TokenRange tokens_{0, 0};
};

}  // namespace kvsift

#pragma once
#include "session/compressor.h"

namespace kvsift {

/// Runs texts through the model in chunks, and has the sequence cut between them. It lasts for one call.
/// InputError leaves the sequence as it was.
class Prefiller {
 public:
  using Tokens = std::span<const Token>;

  explicit Prefiller(Sequence& sequence, Progress on_progress = {}, TokenRole role = TokenRole::kPrompt)
      : sequence_(sequence),
        cache_(sequence.cache),
        on_progress_(std::move(on_progress)),
        role_(role),
        compressor_(sequence) {}

  /// Reads `context` and compresses it. `question` guides a method that takes one, and otherwise follows the cut.
  Passes Read(Tokens context, Tokens question, size_t pinned);
  /// The same, where the last tokens stand in for any question.
  Passes Read(Tokens tokens, size_t pinned);
  /// Reads a later text and compresses it, with all that was added whole since the last cut.
  Passes ReadTurn(Tokens tokens);
  /// Adds tokens that a ratio does not apply to.
  Passes Append(Tokens tokens, Purpose last = Purpose::kBeforeAnswer);
  /// Adds some tokens of `from` with their entries, and runs no pass. It is then not exact. See Plan::CanMoveEntries.
  Passes AppendMoved(const Sequence& from, TokenRange tokens);
  /// Makes the sequence a fork for one question's answer. It reads the context first if it is empty.
  Passes ReadForAnswer(Tokens context, Tokens question, size_t pinned);
  /// For a sequence that has read one text under a SharedPlan: a fork, as it would be had `other` read that text.
  /// A method that takes a question gets the text uncut. What is gathered for it stays here, for the next fork.
  Sequence ForkAs(const Plan& other, const std::stop_token& stop = {});

  /// Makes room for the first of some tokens, about `size` of them, and returns those.
  Tokens NextChunk(Tokens tokens, size_t size);
  /// Runs any number of tokens, a micro-batch at a time. `records`: in the rings. `last` is the last pass's purpose.
  Passes RunBatches(Tokens tokens, bool records, Progress on_batch = {}, Purpose last = Purpose::kBeforeAnswer);

 private:
  const Plan& plan() const { return *sequence_.plan; }
  /// Checks the tokens, and readies the sequence for them.
  Passes Admit(Tokens context, Tokens question, size_t pinned);
  /// Gives the tokens that were generated the entries that they would have had in a prompt.
  Passes RereadReply();
  void Report(size_t done, size_t total) const;
  Passes Feed(Tokens tokens, std::optional<size_t> keep, bool is_document, Purpose last = Purpose::kBeforeAnswer);
  Passes FeedGuided(Tokens context, Tokens question);
  /// Runs the question on top of the cache, lets it choose `keep` of the entries before it, and takes it back.
  Passes Probe(Tokens question, size_t keep);
  void EndPrompt();

  Sequence& sequence_;
  TokenCache& cache_;
  Progress on_progress_;
  TokenRole role_;
  Compressor compressor_;
};

}  // namespace kvsift

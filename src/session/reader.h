#pragma once
#include "session/compressor.h"

namespace kvsift {

/// Runs texts through the model in chunks, and has the sequence cut between them. It lasts for one call.
/// InputError leaves the sequence as it was.
class Reader {
 public:
  using Tokens = std::span<const Token>;

  Reader(Sequence& sequence, const Observer& observer)
      : sequence_(sequence), cache_(sequence.cache), observer_(observer), compressor_(sequence, observer.stop) {}

  /// Reads `context` and compresses it. `question` guides a method that takes one, and otherwise follows the cut.
  void Read(Tokens context, Tokens question, size_t pinned);
  /// The same, where the last tokens stand in for any question.
  void Read(Tokens tokens, size_t pinned);
  /// Reads a later text and compresses it, with all that was added whole since the last cut.
  void ReadTurn(Tokens tokens);
  /// Adds tokens that a ratio does not apply to.
  void Append(Tokens tokens);
  /// Makes the sequence a fork for one question's answer. It reads the context first if it is empty.
  void ReadForAnswer(Tokens context, Tokens question, size_t pinned);
  /// For a sequence that has read one text under a SharedPlan: a fork, as it would be had `other` read that text.
  /// A method that takes a question gets the text uncut. What is gathered for it stays here, for the next fork.
  Sequence ForkAs(const Plan& other);

  /// Gives `read` the tokens, about `size` at a time, with the count so far.
  void InChunks(Tokens tokens, size_t size, const std::function<void(Tokens chunk, size_t end)>& read);
  /// Runs any number of tokens, a micro-batch at a time. `records`: in the rings. `on_batch` gets the count done.
  void Run(Tokens tokens, bool records, const std::function<void(size_t)>& on_batch = {});

 private:
  const Plan& plan() const { return *sequence_.plan; }
  /// Checks the tokens, and readies the sequence for them.
  void Admit(Tokens context, Tokens question, size_t pinned);
  void Report(size_t done, size_t total) const;
  void Feed(Tokens tokens, std::optional<size_t> keep, bool is_document);
  void FeedGuided(Tokens context, Tokens question);
  /// Runs the question on top of the cache, lets it choose `keep` of the entries before it, and takes it back.
  void Probe(Tokens question, size_t keep);
  void EndPrompt();

  Sequence& sequence_;
  TokenCache& cache_;
  const Observer& observer_;
  Compressor compressor_;
};

}  // namespace kvsift

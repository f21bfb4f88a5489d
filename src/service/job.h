#pragma once
#include <functional>
#include <memory>
#include <optional>

#include "base/files.h"
#include "chat/reply_parser.h"
#include "service/checkpoint_cache.h"
#include "service/exchange.h"
#include "service/request_checker.h"
#include "session/decoder.h"

namespace kvsift {

/// The work on one request. After it is made, only the service's own thread uses it.
class Job {
 public:
  /// The tokens of a reply that memory is set aside for at its start.
  static constexpr size_t kOpeningSteps = 256;

  /// Throws InputError.
  Job(CheckedRequest request, CheckpointCache& checkpoints, std::shared_ptr<Exchange> exchange);

  const CheckedRequest& request() const { return request_; }
  Exchange& exchange() const { return *exchange_; }
  const Reply& reply() const { return reply_; }
  void Describe(SlotInfo& slot) const;
  bool is_cancelled() const { return exchange_->stop().stop_requested(); }

  CheckpointCache::Match FindCheckpoint() const;
  /// The most that reading the prompt from there and starting the reply may take.
  size_t BytesToStart(const CheckpointCache::Match& match) const;
  /// Reads the prompt, and leaves checkpoints on the way. `after_pass` may run other jobs. It can be called again.
  void Read(const CheckpointCache::Match& match, size_t slot, const std::function<void()>& after_pass);
  size_t unread_tokens() const {
    return request_.prompt.tokens.size() - reply_.cached_tokens - reply_.timings.prompt.tokens;
  }

  /// The most that it may take within the next `steps` tokens of its reply.
  size_t BytesToGoOn(size_t steps) const;
  /// What it holds and no cut will copy.
  size_t lasting_bytes() const;
  /// Whether it has spilled or will, and recalls. It then needs only the bytes above, and can use any more.
  bool is_elastic() const;
  /// Gives such a job its share of the memory, and makes it come within that.
  void Allow(size_t bytes);
  /// What it takes in passing, beside all those. Jobs take turns, so they need room for this only once.
  size_t passing_bytes() const { return plan().recalls() ? plan().PassingBytes() : 0; }
  Turn turn() { return {sequence_.get(), &decoder_}; }
  /// The token for the next decode step, the same until that step is made. None: the reply is over.
  std::optional<Token> NextToken() { return decoder_.Next(*sequence_); }
  double TakeGrammarSeconds() const { return decoder_.sampler().TakeGrammarSeconds(); }
  void NoteStep(double seconds);
  void EndForLackOfRoom() { decoder_.Abandon(StopReason::kContextFull); }
  /// Leaves the last checkpoint, and frees the rest. Deliver follows.
  CheckpointCache::Handle Finish();
  void Deliver();
  /// After the disk has failed it, so that the next request does not meet the same damage.
  void ForgetOrigin();

  /// Frees its memory by moving its cache to a temporary file, and back. False if none can be written.
  bool Park();
  void Unpark(size_t slot);
  bool is_parked() const { return parked_ != nullptr; }

 private:
  const Plan& plan() const { return sequence_ ? *sequence_->plan : request_.plan; }
  size_t BytesFor(Work work) const;
  void OnToken(Token token, std::span<const float> logits);

  CheckedRequest request_;
  CheckpointCache& checkpoints_;
  std::shared_ptr<Exchange> exchange_;
  Decoder decoder_;
  ReplyParser parser_;
  std::unique_ptr<Sequence> sequence_;
  std::shared_ptr<std::FILE> parked_;
  size_t parked_entries_ = 0;
  size_t parked_peak_ = 0;
  size_t allowance_ = PagePool::kNoLimit;
  CheckpointCache::Handle origin_;  // The checkpoint that it started from.
  size_t reply_start_ = 0;          // Among the sequence's tokens.
  bool has_new_line_ = false;
  Reply reply_;
  ReplyText last_words_;
};

}  // namespace kvsift

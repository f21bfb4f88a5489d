#pragma once
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "base/stopwatch.h"
#include "service/checkpoint_cache.h"
#include "service/exchange.h"
#include "service/prompt_prefill.h"
#include "session/decoder.h"
#include "session/reply_parser.h"

namespace kvsift {

/// The work on one request. After it is made, only the service's own thread uses it.
class Job {
 public:
  /// What it needs, and what it holds.
  struct Standing {
    Demand soon;           // For the next round,
    Demand later;          // and for some hundred tokens.
    size_t own_bytes = 0;  // Outside segments.
    size_t unread_tokens = 0;
  };

  /// Throws InputError.
  Job(CheckedRequest request, CheckpointCache& checkpoints, std::shared_ptr<Exchange> exchange);

  const CheckedRequest& request() const { return request_; }
  Exchange& exchange() const { return *exchange_; }
  const Reply& reply() const { return reply_; }
  void Describe(SlotInfo& slot) const;
  bool is_cancelled() const { return exchange_->stop().stop_requested(); }

  CheckpointCache::Match FindCheckpoint() const;
  /// For a run from this checkpoint that has not begun; or for the run under way.
  Standing StandingFrom(const CheckpointCache::Match& match) const;
  Standing standing() const;

  /// Reads the prompt and draws the reply. After a failure it can be run again, and then goes on with the same reply.
  Passes Run(CheckpointCache::Match match, size_t slot, const bool& is_alone);
  /// Its share of the memory outside segments. Not while it waits for the disk.
  void Allow(size_t bytes);
  double TakeGrammarSeconds() const { return decoder_.sampler().TakeGrammarSeconds(); }
  /// After a run: frees its cache, and returns its last checkpoint, if any.
  CheckpointCache::Handle Release();
  void Deliver();
  /// After a run: what to read while idle. That is the history as the next turn will have it, if the template rewrites
  /// it; and this prompt and reply, if their entries are not those of a plain prefill.
  std::vector<CheckedRequest> TakeRereadings() { return std::move(rereadings_); }
  /// After a run that has skimmed: the job that answers from the passages.
  std::unique_ptr<Job> TakeSequel() { return std::move(sequel_); }
  /// After the disk has failed it, so that the next run does not meet the same damage.
  void ForgetOrigin();

 private:
  Standing StandingOf(Work work) const;
  Passes Skim();
  Passes Reopen(const PromptPrefill& prefill);
  Passes Finish(const PromptPrefill& prefill, size_t reply_start);
  void Foresee(std::span<const Token> held);
  void OnToken(Token token, std::span<const float> logits);

  CheckedRequest request_;
  CheckpointCache& checkpoints_;
  std::shared_ptr<Exchange> exchange_;
  Decoder decoder_;
  ReplyParser parser_;
  std::unique_ptr<Sequence> sequence_;
  std::shared_ptr<const Priority> priority_;  // Of its segments, while it runs.
  size_t allowance_ = PagePool::kNoLimit;
  CheckpointCache::Match origin_;
  CheckpointCache::Handle last_checkpoint_;
  std::vector<CheckedRequest> rereadings_;
  std::unique_ptr<Job> sequel_;
  Stopwatch waiting_;
  std::optional<Stopwatch> replying_;  // Unset until the prompt is read.
  bool has_new_line_ = false;
  Reply reply_;
  ReplyText last_words_;
};

}  // namespace kvsift

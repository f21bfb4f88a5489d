#pragma once
#include <functional>
#include <memory>
#include <optional>

#include "base/files.h"
#include "chat/reply_parser.h"
#include "runtime/sampler.h"
#include "service/exchange.h"
#include "service/order.h"
#include "service/shelf.h"

namespace kvsift {

/// The work on one request. After it is made, only the service's own thread uses it.
class Job {
 public:
  /// The tokens of a reply that memory is set aside for at its start.
  static constexpr size_t kOpeningSteps = 256;

  /// Throws InputError.
  Job(Model model, Order order, Shelf& shelf, std::shared_ptr<Exchange> exchange);

  const Order& order() const { return order_; }
  Exchange& exchange() const { return *exchange_; }
  const Reply& reply() const { return reply_; }
  void Describe(SlotInfo& slot) const;
  bool is_cancelled() const { return exchange_->stop().stop_requested(); }

  // job_reading.cc
  Shelf::Match FindCheckpoint() const;
  /// The most that reading the prompt from there and starting the reply may take.
  size_t BytesToStart(const Shelf::Match& match) const;
  /// Reads the prompt, and leaves checkpoints on the way. `after_pass` may run other jobs. It can be called again.
  void Read(const Shelf::Match& match, size_t slot, const std::function<void()>& after_pass);
  /// Frees what a failed Read has left.
  void Abandon() { sequence_ = nullptr; }
  size_t unread_tokens() const {
    return order_.prompt.tokens.size() - reply_.cached_tokens - reply_.timings.prompt.tokens;
  }

  // job.cc
  /// The most that it may take within the next `steps` tokens of its reply.
  size_t BytesToGoOn(size_t steps) const;
  Sequence& sequence() { return *sequence_; }
  /// The token for the next decode step, the same until that step is made. None: the reply is over.
  std::optional<Token> NextToken();
  /// A step that threw may have been made or not.
  void NoteStep(double seconds);
  void EndForLackOfRoom() { stop_ = stop_.value_or(StopReason::kContextFull); }
  /// Leaves the last checkpoint, and frees the rest. Deliver follows.
  Shelf::Handle Finish();
  void Deliver();

  /// Frees its memory by moving its cache to a temporary file, and back.
  void Park();
  void Unpark(size_t slot);
  bool is_parked() const { return parked_ != nullptr; }

 private:
  void StartFrom(const Shelf::Match& match);
  std::vector<size_t> Stops(size_t shared_tokens) const;
  bool IsDueForCut(size_t end) const;
  void ReadUpTo(size_t end, bool cuts, const std::function<void()>& after_pass);
  void ReadForQuestion(const std::function<void()>& after_pass);
  Observer Watch(size_t tokens, const std::function<void()>& after_pass);
  void LeaveCheckpoint(Shelf::Place place);
  void Draw();
  DrawnToken Weigh(Token token) const;

  Model model_;
  Order order_;
  Shelf& shelf_;
  std::shared_ptr<Exchange> exchange_;
  Sampler sampler_;
  ReplyParser parser_;
  std::unique_ptr<Sequence> sequence_;
  File parked_;
  size_t parked_entries_ = 0;
  size_t read_ = 0;   // Of the prompt's tokens.
  std::string text_;  // The sequence's transcript, once the prompt is read.
  std::optional<Token> drawn_;
  size_t length_at_draw_ = 0;
  std::optional<StopReason> stop_;
  bool has_new_line_ = false;
  Reply reply_;
  ReplyText last_words_;
};

}  // namespace kvsift

#include "service/exchange.h"

#include <utility>

namespace kvsift {

void Exchange::Post(const Reply& progress, ReplyText added, bool is_done) {
  const std::scoped_lock lock(mutex_);
  updates_.push_back({std::move(added), progress, is_done});
  changed_.notify_all();
}

void Exchange::Fail(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(failure);
  changed_.notify_all();
}

std::optional<Update> Exchange::Next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, patience, [&] { return !updates_.empty() || failure_; })) return std::nullopt;
  if (updates_.empty()) std::rethrow_exception(failure_);
  Update update = updates_.front();
  updates_.front().added = {};
  if (!update.is_done) updates_.pop_front();
  lock.unlock();
  whole_.content += update.added.content;
  whole_.reasoning += update.added.reasoning;
  whole_.tokens.insert(whole_.tokens.end(), update.added.tokens.begin(), update.added.tokens.end());
  if (update.is_done && before_end_) std::exchange(before_end_, nullptr)();
  return update;
}

Reply Exchange::Finish() {
  while (true) {
    std::optional<Update> update = Next(std::chrono::hours(1));
    if (!update || !update->is_done) continue;
    update->progress.text = whole_;
    return std::move(update->progress);
  }
}

Ticket::~Ticket() {
  if (exchange_) exchange_->Cancel();
}

std::optional<Update> Ticket::Next(std::chrono::milliseconds patience) { return exchange_->Next(patience); }

Reply Ticket::Finish() { return exchange_->Finish(); }

}  // namespace kvsift

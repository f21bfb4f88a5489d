#include "service/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "platform/machine.h"

namespace kvsift {
namespace {

/// The time that slow grammars get between them, as a share of the steps'.
constexpr double kGrammarShare = 0.5;
/// Each holds its prompt. The reply of one that is dropped is read with the next turn.
constexpr size_t kMostRereadings = 16;

template <typename Kind>
bool IsA(const std::exception_ptr& failure) try {
  if (failure) std::rethrow_exception(failure);
  return false;
} catch (const Kind&) {
  return true;
} catch (...) {
  return false;
}

/// A disk that is full now may not be later, and the client should hear so.
std::exception_ptr AsReported(const std::exception_ptr& failure) try {
  std::rethrow_exception(failure);
} catch (const DiskFull& error) {
  return std::make_exception_ptr(Unavailable(error.what()));
} catch (...) {
  return failure;
}

/// Whether the request starts with the first `tokens` of the other's.
bool StartsWith(const CheckedRequest& request, const CheckedRequest& other, size_t tokens) {
  return request.scope.id == other.scope.id &&
         request.key.text().starts_with(std::string_view(other.key.text()).substr(0, other.key.Offset(tokens)));
}

/// One that takes moved entries would rather have those than wait.
bool Continues(const CheckedRequest& request, const CheckedRequest& rereading) {
  return request.reuses_cache && request.least_moved_run == 0 && StartsWith(request, rereading, rereading.key.tokens());
}

size_t LeastMemory(const Demand& demand) { return std::min(demand.resident.memory, demand.spilled.memory); }

}  // namespace

Scheduler::Scheduler(const ServiceOptions& options, CheckpointCache& checkpoints)
    : queue_(options.queue), checkpoints_(checkpoints), slots_(options.slots), worker_([this] { Work(); }) {}

Scheduler::~Scheduler() { Close({}); }

size_t Scheduler::Busy() const {
  return std::ranges::count_if(slots_, [](const Slot& slot) { return slot.info.is_busy; });
}

void Scheduler::RequireRoomLocked(size_t jobs) const {
  if (is_closing_) throw Unavailable("the server is shutting down.");
  if (Busy() + waiting_.size() + jobs <= slots_.size() + queue_) return;
  throw Unavailable(Cat("the queue is full, with ", waiting_.size(), " requests waiting. Try again later."));
}

void Scheduler::RequireRoom(size_t jobs) const {
  const std::scoped_lock lock(mutex_);
  RequireRoomLocked(jobs);
}

void Scheduler::Enqueue(std::vector<std::unique_ptr<Job>> jobs) {
  const std::scoped_lock lock(mutex_);
  RequireRoomLocked(jobs.size());
  for (std::unique_ptr<Job>& job : jobs) {
    MeetRereadings(*job);
    waiting_.emplace_back().job = std::move(job);
  }
  has_news_ = true;
  changed_.notify_all();
}

void Scheduler::Close(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  // They may take minutes, and no conversation is lost without them.
  rereadings_.remove_if([](const Task& task) { return task.job->request().is_foreseen; });
  for (const Task& task : running_) {
    if (task.job->request().is_foreseen && !task.is_awaited) task.job->exchange().Cancel();
  }
  has_news_ = true;
  changed_.notify_all();
  is_out_of_time_ = !changed_.wait_for(lock, patience, [&] {
    return waiting_.empty() && Busy() == 0 && (!checkpoints_.has_store() || (running_.empty() && rereadings_.empty()));
  });
  is_closed_ = has_news_ = true;
  rereadings_.clear();
  changed_.notify_all();
  for (const Tasks* tasks : {&waiting_, &running_}) {
    for (const Task& task : *tasks) task.job->exchange().Cancel();
  }
  lock.unlock();
  worker_.join();
}

void Scheduler::Work() {
  while (true) {
    for (auto task = running_.begin(); task != running_.end();) Poll(task++);
    const auto newest = running_.empty() ? running_.end() : std::prev(running_.end());
    if (running_.size() > 1 && !newest->disk_work.valid() && !Fits(&Job::Standing::soon)) Requeue(newest);
    Admit();
    is_alone_ = running_.size() == 1;
    ShareMemory();
    if (Step()) continue;
    std::unique_lock lock(mutex_);
    if (is_closed_ && waiting_.empty() && running_.empty()) return;
    changed_.wait(lock, [&] { return std::exchange(has_news_, false); });
  }
}

void Scheduler::Poll(Tasks::iterator task) {
  if (!task->strand) return;
  Strand& strand = *task->strand;
  if (task->disk_work.valid() && !task->has_left_disk.exchange(false)) return;
  if (task->disk_work.valid()) strand.Resume(task->disk_work.get());
  if (task->job->is_cancelled() && task->has_started && !strand.is_done)
    strand.Resume(std::make_exception_ptr(Cancelled()));
  if (strand.is_done) return End(task);
  if (!task->has_started) return;
  task->standing = task->job->standing();
  if (strand.passes.disk_work() == nullptr) return;
  try {
    task->disk_work = std::async(std::launch::async, [this, &own = *task, &strand] {
      const std::exception_ptr failure = strand.DoDiskWork();
      const std::scoped_lock lock(mutex_);
      own.has_left_disk = has_news_ = true;
      changed_.notify_all();
      return failure;
    });
  } catch (const std::system_error&) {
    strand.Resume(std::current_exception());
  }
}

std::optional<size_t> Scheduler::FreeSlot(const CheckedRequest& request,
                                          const CheckpointCache::Handle& continued) const {
  std::optional<size_t> best;
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (slot.info.is_busy || request.slot.value_or(index) != index) continue;
    if (continued && slot.checkpoint == continued) return index;
    if (!best || slot.last_task < slots_[*best].last_task) best = index;
  }
  return best;
}

bool Scheduler::Fits(Demand Job::Standing::* demand, const Job::Standing* added) const {
  std::vector<Demand> demands;
  for (const Task& task : running_) demands.push_back(task.standing.*demand);
  if (added != nullptr) demands.push_back(added->*demand);
  return checkpoints_.ledger()->Admits(demands);
}

bool Scheduler::IsNext(const Job& job, const CheckpointCache::Match& match) const {
  const std::vector<Token>& tokens = job.request().prompt.tokens;
  const size_t unread = tokens.size() - match.reach.prompt_tokens;
  return std::ranges::all_of(running_, [&](const Task& task) {
    if (task.is_rereading()) return !Continues(job.request(), task.job->request());
    const size_t others = task.standing.unread_tokens;
    if (others == 0 || unread < others / 2) return true;
    // It may fill up another prompt's pass, unless that is about to read what it would.
    const size_t common = std::ranges::mismatch(tokens, task.job->request().prompt.tokens).in1 - tokens.begin();
    return unread + others <= job.request().plan.engine().micro_batch() &&
           common < std::min(tokens.size(), match.reach.prompt_tokens + kPageEntries);
  });
}

void Scheduler::Admit() {
  const std::scoped_lock lock(mutex_);
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto task = next++;
    if (!task->job->is_cancelled()) continue;
    task->job->exchange().Fail(std::make_exception_ptr(Unavailable("the server is shutting down.")));
    waiting_.erase(task);
    changed_.notify_all();
  }
  AdmitRereadings();
  for (auto next = waiting_.begin(); next != waiting_.end() && Busy() < slots_.size();) {
    const auto task = next++;
    Job& job = *task->job;
    if (!running_.empty() && (task->runs_alone || running_.front().runs_alone)) return;
    const CheckpointCache::Match match = job.FindCheckpoint();
    const std::optional<size_t> slot = FreeSlot(job.request(), match.entry);
    if (!slot || !IsNext(job, match)) continue;
    task->standing = job.StandingFrom(match);
    // Smaller jobs wait behind it, or it might never start.
    if (!running_.empty() && !Fits(&Job::Standing::later, &task->standing)) return;
    task->slot = *slot;
    task->number = ++tasks_;
    slots_[*slot] = {
        {.is_busy = true, .task = tasks_, .sampling = job.request().sampling}, job.request().owner, nullptr, tasks_};
    Start(waiting_, task, match);
  }
}

void Scheduler::Start(Tasks& from, Tasks::iterator task, const CheckpointCache::Match& match) {
  task->strand.emplace(task->job->Run(match, task->slot, is_alone_), task->job->exchange().stop());
  running_.splice(running_.end(), from, task);
}

void Scheduler::AddRereading(CheckedRequest request, const Task& origin) {
  if (is_closed_ || (is_closing_ && request.is_foreseen)) return;
  if (rereadings_.size() == kMostRereadings) rereadings_.pop_front();
  auto job = std::make_unique<Job>(std::move(request), checkpoints_, std::make_shared<Exchange>(nullptr));
  rereadings_.emplace_back(std::move(job), origin.slot, origin.number, origin.is_awaited);
}

void Scheduler::MeetRereadings(const Job& job) {
  // In a busy service, a request reads the reply itself.
  rereadings_.remove_if([&](Task& task) {
    const CheckedRequest& rereading = task.job->request();
    task.is_awaited = task.is_awaited || (Busy() == 0 && Continues(job.request(), rereading));
    return !task.is_awaited && StartsWith(job.request(), rereading, rereading.reply_start.value_or(0));
  });
  for (Task& task : running_) {
    if (!task.is_rereading()) continue;
    task.is_awaited = task.is_awaited || Continues(job.request(), task.job->request());
    if (!task.is_awaited) task.job->exchange().Cancel();
  }
  changed_.notify_all();
}

void Scheduler::AdmitRereadings() {
  for (auto next = rereadings_.begin(); next != rereadings_.end();) {
    const auto task = next++;
    if (running_.empty() ? !task->is_awaited && !waiting_.empty() : !task->is_awaited || running_.front().runs_alone)
      continue;
    const CheckpointCache::Match match = task->job->FindCheckpoint();
    task->standing = task->job->StandingFrom(match);
    // Its prompt may have been forgotten since.
    if (match.shared_tokens < task->job->request().reply_start) {
      rereadings_.erase(task);
      changed_.notify_all();
    } else if (running_.empty() || Fits(&Job::Standing::later, &task->standing)) {
      Start(rereadings_, task, match);
    }
  }
}

void Scheduler::ShareMemory() {
  size_t buffers = 0;
  size_t needed = 0;
  size_t taken = 0;
  size_t sharers = 0;
  for (const Task& task : running_) {
    buffers = std::max(buffers, task.standing.later.buffers);
    needed += LeastMemory(task.standing.later);
    taken += std::max(LeastMemory(task.standing.later), task.standing.own_bytes);
    sharers += task.standing.later.buffers > 0 ? 1 : 0;
  }
  const size_t memory = SaturatingSub(checkpoints_.ledger()->limit(), buffers);
  for (Task& task : running_) {
    if (task.disk_work.valid()) continue;
    const size_t least = LeastMemory(task.standing.later);
    // Others give up what they hold beyond their shares only at their next passes.
    const size_t left = SaturatingSub(memory, taken - std::max(least, task.standing.own_bytes));
    task.job->Allow(is_alone_ ? PagePool::kNoLimit
                              : std::min(left, least + SaturatingSub(memory, needed) / std::max<size_t>(sharers, 1)));
    if (task.has_started || !task.strand || (left < least && taken > needed)) continue;
    task.has_started = true;
    task.strand->Resume();
  }
}

bool Scheduler::Step() {
  std::vector<Strand*> ready;
  bool has_work = false;
  for (Task& task : running_) {
    if (!task.strand || !task.has_started || task.disk_work.valid()) continue;
    has_work = true;
    if (!task.strand->is_done && task.strand->passes.disk_work() == nullptr && task.owed_seconds == 0)
      ready.push_back(&*task.strand);
  }
  const Stopwatch watch;
  const size_t stepped = batcher_.Step(ready);
  RepayFrom(stepped > 0 ? watch.seconds() : std::numeric_limits<double>::infinity());
  const std::scoped_lock lock(mutex_);
  stats_.decode_steps += stepped > 0 ? 1 : 0;
  stats_.stepped_requests += stepped;
  for (const Task& task : running_) {
    if (!task.disk_work.valid() && !task.is_rereading()) task.job->Describe(slots_[task.slot].info);
  }
  return has_work;
}

void Scheduler::RepayFrom(double seconds) {
  double debtors = 0;
  for (Task& task : running_) {
    task.owed_seconds += task.job->TakeGrammarSeconds();
    debtors += task.owed_seconds > 0 ? 1 : 0;
  }
  double least = std::numeric_limits<double>::infinity();
  for (const Task& task : running_)
    least = task.standing.unread_tokens > 0 ? least : std::min(least, task.owed_seconds);
  // If all owe some, that much is owed to nobody.
  const double repaid = std::max(least, kGrammarShare * seconds / std::max(debtors, 1.0));
  for (Task& task : running_) task.owed_seconds = std::max(0.0, task.owed_seconds - repaid);
}

void Scheduler::Requeue(Tasks::iterator task) {
  if (task->is_rereading()) return EndRereading(task);
  task->strand.reset();
  task->job->Release();
  task->has_started = false;
  task->runs_alone = true;
  const std::scoped_lock lock(mutex_);
  slots_[task->slot].info.is_busy = false;
  waiting_.splice(waiting_.begin(), running_, task);
}

void Scheduler::EndRereading(Tasks::iterator task) {
  task->strand.reset();
  const CheckpointCache::Handle checkpoint = task->job->Release();
  const CheckedRequest& request = task->job->request();
  const std::scoped_lock lock(mutex_);
  Slot& slot = slots_[task->slot];
  if (checkpoint && slot.last_task == task->number && !request.is_foreseen)
    slot.checkpoint = CheckpointCache::Hold(checkpoint);
  const auto replaces = [&](const Task& other) {
    return StartsWith(other.job->request(), request, request.reply_start.value_or(0));
  };
  if (!checkpoint && task->job->is_cancelled() && (task->is_awaited || std::ranges::none_of(waiting_, replaces)))
    AddRereading(request.Rereading({}), *task);
  running_.erase(task);
  changed_.notify_all();
}

void Scheduler::End(Tasks::iterator task) {
  if (task->is_rereading()) return EndRereading(task);
  std::exception_ptr failure = task->strand ? task->strand->failure : nullptr;
  if (IsA<MemoryError>(failure) || IsA<DiskFull>(failure)) {
    if (std::unique_lock lock(mutex_); !is_alone_) {
      stats_.memory_overruns += IsA<MemoryError>(failure) ? 1 : 0;
      lock.unlock();
      return Requeue(task);
    }
  } else if (IsA<DiskError>(failure) || IsA<DamagedData>(failure)) {
    task->job->ForgetOrigin();
    if (!std::exchange(task->has_met_damage, true)) return Requeue(task);
  }
  task->strand.reset();
  const CheckpointCache::Handle checkpoint = task->job->Release();
  std::unique_lock lock(mutex_);
  std::unique_ptr<Job> job = std::move(task->job);
  const Reply& reply = job->reply();
  Slot& slot = slots_[task->slot];
  slot.info.is_busy = false;
  job->Describe(slot.info);
  slot.checkpoint = CheckpointCache::Hold(checkpoint);
  stats_.timings = stats_.timings + reply.timings;
  stats_.cached_tokens += reply.cached_tokens;
  stats_.most_tokens = std::max(stats_.most_tokens, reply.prompt_tokens + reply.timings.predicted.tokens);
  for (CheckedRequest& again : job->TakeRereadings()) AddRereading(std::move(again), *task);
  running_.erase(task);
  if (std::unique_ptr<Job> sequel = job->TakeSequel(); sequel && !failure) {
    if (is_closed_) sequel->exchange().Cancel();
    waiting_.emplace_front().job = std::move(sequel);
    has_news_ = true;
    return;
  }
  if (failure && is_out_of_time_) failure = std::make_exception_ptr(Unavailable("the server is shutting down."));
  failure ? job->exchange().Fail(AsReported(failure)) : job->Deliver();
  changed_.notify_all();
  lock.unlock();
  job = nullptr;
  TrimHeap();
}

void Scheduler::RequireSlot(size_t slot) const {
  if (slot >= slots_.size()) throw InputError(Cat("Invalid slot ID: the slots are 0 to ", slots_.size() - 1, "."));
}

CheckpointCache::Handle Scheduler::CheckpointOf(size_t slot, const std::string& owner) {
  RequireSlot(slot);
  std::unique_lock lock(mutex_);
  const auto is_due = [&, last = tasks_](const Task& task) {
    return task.is_rereading() && task.number <= last && task.job->request().owner == owner;
  };
  for (Tasks* tasks : {&rereadings_, &running_}) {
    for (Task& task : *tasks) task.is_awaited = task.is_awaited || is_due(task);
  }
  has_news_ = true;
  changed_.notify_all();
  changed_.wait(lock,
                [&] { return std::ranges::none_of(rereadings_, is_due) && std::ranges::none_of(running_, is_due); });
  if (slots_[slot].info.is_busy) throw Unavailable(Cat("slot ", slot, " is busy. Try again later."));
  return slots_[slot].owner == owner ? slots_[slot].checkpoint : nullptr;
}

void Scheduler::SetCheckpoint(size_t slot, const std::string& owner, const CheckpointCache::Handle& checkpoint,
                              const CacheStats& cache) {
  const std::scoped_lock lock(mutex_);
  // Any slot can start from it, so one that is busy need not change.
  if (!slots_.at(slot).info.is_busy)
    slots_[slot] = {{.cache = cache}, owner, CheckpointCache::Hold(checkpoint), ++tasks_};
}

std::vector<SlotInfo> Scheduler::Slots(const std::string& owner) const {
  const std::scoped_lock lock(mutex_);
  std::vector<SlotInfo> slots(slots_.size());
  std::ranges::transform(slots_, slots.begin(), [&](const Slot& slot) {
    return slot.owner == owner ? slot.info : SlotInfo{.is_busy = slot.info.is_busy};
  });
  return slots;
}

ServiceStats Scheduler::stats() const {
  const std::scoped_lock lock(mutex_);
  ServiceStats stats = stats_;
  stats.running = Busy();
  stats.waiting = waiting_.size();
  return stats;
}

}  // namespace kvsift

#include "service/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/machine.h"
#include "base/stopwatch.h"
#include "base/strings.h"

namespace kvsift {
namespace {

/// The share of a pass's time that the replies get after it, if one step does not take that much.
constexpr double kDecodeShare = 0.125;
/// The time that slow grammars get between them, as a share of the steps'.
constexpr double kGrammarShare = 0.5;

bool IsOfTheDisk(const std::exception_ptr& failure) try { std::rethrow_exception(failure); } catch (const DiskError&) {
  return true;
} catch (const DamagedData&) {
  return true;
} catch (...) {
  return false;
}

}  // namespace

Scheduler::Scheduler(const ServiceOptions& options, size_t step_size, CheckpointCache& checkpoints)
    : queue_(options.queue),
      step_size_(step_size),
      checkpoints_(checkpoints),
      memory_(checkpoints.pool()->limit()),
      slots_(options.slots),
      worker_([this] { Work(); }) {}

Scheduler::~Scheduler() { Close({}); }

void Scheduler::RequireRoomLocked(size_t jobs) const {
  if (is_closing_) throw Unavailable("the server is shutting down.");
  if (running_.size() + waiting_.size() + jobs <= slots_.size() + queue_) return;
  throw Unavailable(Cat("the queue is full, with ", waiting_.size(), " requests waiting. Try again later."));
}

void Scheduler::RequireRoom(size_t jobs) const {
  const std::scoped_lock lock(mutex_);
  RequireRoomLocked(jobs);
}

void Scheduler::Enqueue(std::vector<std::unique_ptr<Job>> jobs) {
  const std::scoped_lock lock(mutex_);
  RequireRoomLocked(jobs.size());
  for (std::unique_ptr<Job>& job : jobs) waiting_.push_back({std::move(job)});
  changed_.notify_all();
}

void Scheduler::Close(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  changed_.notify_all();
  is_out_of_time_ = !changed_.wait_for(lock, patience, [&] { return waiting_.empty() && running_.empty(); });
  for (const Tasks* tasks : {&waiting_, &running_}) {
    for (const Task& task : *tasks) task.job->exchange().Cancel();
  }
  lock.unlock();
  worker_.join();
}

void Scheduler::Work() {
  while (true) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return is_closing_ || !waiting_.empty() || !running_.empty(); });
      if (waiting_.empty() && running_.empty()) return;
    }
    StartNext(nullptr);
    if (!Step() && is_short_) Park(std::prev(running_.end()));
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

void Scheduler::DropCancelled() {
  std::erase_if(waiting_, [&](const Task& task) {
    if (!task.job->is_cancelled()) return false;
    task.job->exchange().Fail(std::make_exception_ptr(Unavailable("the server is shutting down.")));
    changed_.notify_all();
    return true;
  });
}

void Scheduler::StartNext(const Job* outer) {
  awaits_room_ = false;
  std::unique_lock lock(mutex_);
  DropCancelled();
  for (auto task = waiting_.begin(); task != waiting_.end() && !is_short_ && running_.size() < slots_.size(); ++task) {
    Job& job = *task->job;
    const CheckpointCache::Match match = job.is_parked() ? CheckpointCache::Match() : job.FindCheckpoint();
    const std::optional<size_t> slot = FreeSlot(job.request(), match.entry);
    const size_t unread = job.is_parked() ? 0 : job.request().prompt.tokens.size() - match.reach.prompt_tokens;
    if (!slot || (outer != nullptr && unread >= outer->unread_tokens() / 2)) continue;
    size_t bytes = job.is_parked() ? job.BytesToGoOn(Job::kOpeningSteps) : job.BytesToStart(match);
    const size_t capacity = Capacity(job);
    bytes = task->needs_all_memory ? capacity : std::min(bytes, capacity);
    // Smaller jobs wait behind it, or it might never start.
    if (promised_ + bytes > capacity) return;
    // Its reading would wait for idle checkpoints to reach the disk, and with it every reply.
    const size_t needs = job.is_elastic() ? memory_ : Excess(bytes, job.request().plan.IsLossless() ? match.bytes : 0);
    awaits_room_ = !checkpoints_.AskForRoom(BytesToCome(needs), match.entry) && !running_.empty();
    if (awaits_room_) return;
    promised_ += task->promised = bytes;
    task->slot = *slot;
    slots_[*slot] = {
        {.is_busy = true, .task = ++tasks_, .sampling = job.request().sampling}, job.request().owner, nullptr, tasks_};
    running_.splice(running_.end(), waiting_, task);
    lock.unlock();
    ShareSpare();
    Read(task, match);
    return;
  }
}

void Scheduler::Read(Tasks::iterator task, const CheckpointCache::Match& match) {
  Job& job = *task->job;
  Stopwatch pass;
  const auto after_pass = [&] {
    const double share = kDecodeShare * pass.seconds();
    StartNext(&job);
    ShareSpare();
    for (const Stopwatch steps; Step() && steps.seconds() < share;) {
    }
    pass = Stopwatch();
  };
  task->is_reading = true;
  try {
    job.is_parked() ? job.Unpark(task->slot) : job.Read(match, task->slot, after_pass);
    task->is_reading = false;
    if (task->needs_all_memory) return;
    const size_t bytes = std::min(task->promised, job.BytesToGoOn(Job::kOpeningSteps));
    promised_ -= std::exchange(task->promised, bytes) - bytes;
  } catch (const MemoryError&) {
    if (task->promised >= Capacity(job)) {
      End(task, std::current_exception());
      return;
    }
    NoteOverrun(*task);
    Requeue(task);
  } catch (...) {
    End(task, std::current_exception());
  }
}

size_t Scheduler::Capacity(const Job& job) const {
  size_t passing = job.passing_bytes();
  for (const Task& task : running_) passing = std::max(passing, task.job->passing_bytes());
  return Excess(memory_, passing);
}

size_t Scheduler::BytesToCome(size_t needs) const {
  size_t held = 0;
  for (const Task& task : running_) {
    const Job& job = *task.job;
    const size_t own = job.lasting_bytes();
    const size_t soon = job.is_elastic() ? memory_ : task.is_reading ? 0 : job.BytesToGoOn(Job::kOpeningSteps);
    needs += Excess(std::min(memory_, std::max(task.promised, soon)), own);
    held += own;
  }
  return std::min(needs, Excess(memory_, held));
}

void Scheduler::NoteOverrun(Task& task) {
  task.needs_all_memory = true;
  const std::scoped_lock lock(mutex_);
  ++stats_.memory_overruns;
}

bool Scheduler::Promise(Task& task) {
  if (task.needs_all_memory) return true;
  const size_t capacity = Capacity(*task.job);
  const size_t bytes = std::min(task.job->BytesToGoOn(1), capacity);
  if (bytes <= task.promised && !task.job->is_elastic()) return true;
  if (promised_ - task.promised + bytes > capacity) return task.job->is_elastic();
  promised_ += bytes - std::exchange(task.promised, bytes);
  return true;
}

void Scheduler::ShareSpare() {
  const size_t sharers = std::ranges::count_if(running_, &Job::is_elastic, &Task::job);
  for (const Task& task : running_) {
    const bool shares = running_.size() > 1 && task.job->is_elastic();
    try {
      task.job->Allow(shares ? task.promised + Excess(Capacity(*task.job), promised_) / sharers : PagePool::kNoLimit);
    } catch (const Error&) {
      // Its own next pass meets the same fault, and ends it.
      continue;
    }
  }
}

bool Scheduler::Prepare(Tasks::iterator task) {
  Job& job = *task->job;
  try {
    if (job.is_cancelled()) throw Cancelled();
    if (!job.NextToken()) {
      End(task, nullptr, job.Finish());
    } else if (Promise(*task)) {
      return true;
    } else {
      is_short_ = true;
    }
  } catch (...) {
    End(task, std::current_exception());
  }
  return false;
}

bool Scheduler::Step() {
  std::vector<Tasks::iterator> steps;
  std::vector<Tasks::iterator> rounds;
  const size_t before = running_.size();
  is_short_ = false;
  bool sits_out = false;
  for (auto next = running_.begin(); next != running_.end();) {
    const auto task = next++;
    if (task->is_reading) continue;
    if (task->owed_seconds > 0 && !task->job->is_cancelled()) {
      sits_out = true;
    } else if (Prepare(task)) {
      (GoesByRounds(*task->job->turn().sequence) ? rounds : steps).push_back(task);
    }
  }
  ShareSpare();
  if (!awaits_room_) checkpoints_.AskForRoom(BytesToCome());
  // A round takes as long as dozens of steps, so the two kinds of reply get equal time rather than equal turns.
  if (steps.empty() || rounds.empty()) rounds_lead_ = 0;
  const bool takes_rounds = !rounds.empty() && rounds_lead_ <= 0;
  const Stopwatch watch;
  StepBatches(takes_rounds ? rounds : steps);
  rounds_lead_ += takes_rounds ? watch.seconds() : -watch.seconds();
  const bool has_stepped = !steps.empty() || !rounds.empty();
  RepayFrom(has_stepped ? watch.seconds() : std::numeric_limits<double>::infinity());
  return has_stepped || sits_out || running_.size() < before;
}

void Scheduler::RepayFrom(double seconds) {
  double debtors = 0;
  for (Task& task : running_) {
    task.owed_seconds += task.job->TakeGrammarSeconds();
    debtors += task.owed_seconds > 0 ? 1 : 0;
  }
  double least = std::numeric_limits<double>::infinity();
  for (const Task& task : running_) least = task.is_reading ? least : std::min(least, task.owed_seconds);
  // If all owe some, that much is owed to nobody.
  const double repaid = std::max(least, kGrammarShare * seconds / std::max(debtors, 1.0));
  for (Task& task : running_) task.owed_seconds = std::max(0.0, task.owed_seconds - repaid);
}

void Scheduler::StepBatches(std::span<const Tasks::iterator> tasks) {
  std::vector<Tasks::iterator> batch;
  for (const auto task : tasks) std::exchange(task->steps_alone, false) ? StepBatch({&task, 1}) : batch.push_back(task);
  // A pass has one scale for each adapter.
  const auto scales = [](Tasks::iterator task) -> const auto& {
    return task->job->request().plan.engine().adapter_scales();
  };
  std::ranges::stable_sort(batch, {}, scales);
  for (size_t first = 0, end = 0; first < batch.size(); first = end) {
    while (end < std::min(batch.size(), first + step_size_) && scales(batch[end]) == scales(batch[first])) ++end;
    StepBatch(std::span(batch).subspan(first, end - first));
  }
}

void Scheduler::StepBatch(std::span<const Tasks::iterator> tasks) {
  std::vector<Turn> turns(tasks.size());
  std::ranges::transform(tasks, turns.begin(), [](Tasks::iterator task) { return task->job->turn(); });
  const Stopwatch watch;
  std::exception_ptr failure;
  try {
    stepper_.Advance(turns, {});
  } catch (const MemoryError&) {
    // It has all the memory that there is, so its reply ends as it would at the end of the context.
    if (tasks.size() == 1 && running_.size() == 1) {
      tasks[0]->job->EndForLackOfRoom();
    } else if (tasks.size() == 1) {
      NoteOverrun(*tasks[0]);
      return Park(tasks[0]);
    } else {
      failure = std::current_exception();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  for (const auto task : tasks) {
    task->job->NoteStep(watch.seconds());
    task->steps_alone = failure != nullptr;
  }
  if (failure && tasks.size() == 1) {
    End(tasks[0], failure);
    return;
  }
  const std::scoped_lock lock(mutex_);
  ++stats_.decode_steps;
  stats_.stepped_requests += tasks.size();
  for (const auto task : tasks) task->job->Describe(slots_[task->slot].info);
}

void Scheduler::Park(Tasks::iterator task) {
  try {
    task->job->Park() ? Requeue(task) : task->job->EndForLackOfRoom();
  } catch (...) {
    End(task, std::current_exception());
  }
}

void Scheduler::Requeue(Tasks::iterator task) {
  promised_ -= std::exchange(task->promised, 0);
  const std::scoped_lock lock(mutex_);
  slots_[task->slot].info.is_busy = false;
  waiting_.splice(waiting_.begin(), running_, task);
}

void Scheduler::End(Tasks::iterator task, std::exception_ptr failure, const CheckpointCache::Handle& checkpoint) {
  promised_ -= task->promised;
  if (failure && IsOfTheDisk(failure)) task->job->ForgetOrigin();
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
  running_.erase(task);
  if (failure && is_out_of_time_) failure = std::make_exception_ptr(Unavailable("the server is shutting down."));
  failure ? job->exchange().Fail(failure) : job->Deliver();
  changed_.notify_all();
  lock.unlock();
  job = nullptr;
  TrimHeap();
}

void Scheduler::RequireSlot(size_t slot) const {
  if (slot >= slots_.size()) throw InputError(Cat("Invalid slot ID: the slots are 0 to ", slots_.size() - 1, "."));
}

CheckpointCache::Handle Scheduler::CheckpointOf(size_t slot, const std::string& owner) const {
  RequireSlot(slot);
  const std::scoped_lock lock(mutex_);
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
  stats.running = running_.size();
  stats.waiting = waiting_.size();
  return stats;
}

}  // namespace kvsift

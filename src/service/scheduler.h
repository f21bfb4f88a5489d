#pragma once
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "service/job.h"

namespace kvsift {

/// Runs jobs on one thread, since each thread that calls ggml would get a team of its own. Replies share their decode
/// steps. Between two passes over a long prompt come some of those steps, and prompts that are much shorter.
///
/// A job starts only when the memory that it may need is not promised to another. Those that recall are promised
/// little, and share the rest. One that runs out all the same waits on disk until it can have everything, so no job
/// fails for what others hold. Safe to use from several threads.
class Scheduler {
 public:
  Scheduler(const ServiceOptions& options, size_t step_size, CheckpointCache& checkpoints);
  ~Scheduler();

  /// Throws Unavailable, as Enqueue would.
  void RequireRoom(size_t jobs) const;
  void Enqueue(std::vector<std::unique_ptr<Job>> jobs);

  /// Each throws InputError if there is no such slot.
  void RequireSlot(size_t slot) const;
  /// Null if its latest checkpoint is another owner's.
  CheckpointCache::Handle CheckpointOf(size_t slot, const std::string& owner) const;
  void SetCheckpoint(size_t slot, const std::string& owner, const CheckpointCache::Handle& checkpoint,
                     const CacheStats& cache);

  std::vector<SlotInfo> Slots(const std::string& owner) const;
  ServiceStats stats() const;
  void Close(std::chrono::milliseconds patience);

 private:
  struct Task {
    std::unique_ptr<Job> job;
    size_t slot = 0;
    size_t promised = 0;
    bool is_reading = true;
    bool needs_all_memory = false;  // It ran out beside others.
    bool steps_alone = false;       // A step that it shared has failed.
    double owed_seconds = 0;        // That its grammar has kept the others waiting.
  };
  using Tasks = std::list<Task>;

  struct Slot {
    SlotInfo info;
    std::string owner;
    CheckpointCache::Handle checkpoint;
    size_t last_task = 0;
  };

  void Work();
  /// Of the waiting jobs. The mutex is held.
  void DropCancelled();
  /// Starts the first waiting job if it can; or, within the reading of `outer`, the first that is much shorter.
  void StartNext(const Job* outer);
  std::optional<size_t> FreeSlot(const CheckedRequest& request, const CheckpointCache::Handle& continued) const;
  void Read(Tasks::iterator task, const CheckpointCache::Match& match);
  /// Returns whether any reply went on.
  bool Step();
  /// The bytes that can be promised in all, with `job` among those that run.
  size_t Capacity(const Job& job) const;
  /// What the running jobs, and one that `needs` so much to start, will soon take beyond what they hold.
  size_t BytesToCome(size_t needs = 0) const;
  bool Promise(Task& task);
  /// Those whose grammars have taken long sit out, until the others have had twice that time.
  void RepayFrom(double seconds);
  /// Divides what is not promised between the elastic jobs.
  void ShareSpare();
  /// False if the task has ended, or must wait for memory.
  bool Prepare(Tasks::iterator task);
  void StepBatches(std::span<const Tasks::iterator> tasks);
  void StepBatch(std::span<const Tasks::iterator> tasks);
  void Park(Tasks::iterator task);
  /// After it has needed more than its promise.
  void NoteOverrun(Task& task);
  void Requeue(Tasks::iterator task);
  void End(Tasks::iterator task, std::exception_ptr failure, const CheckpointCache::Handle& checkpoint = nullptr);
  void RequireRoomLocked(size_t jobs) const;

  const size_t queue_;
  const size_t step_size_;
  CheckpointCache& checkpoints_;
  const size_t memory_;
  bool awaits_room_ = false;  // The next job does, and the checkpoints have been asked for that.
  size_t promised_ = 0;       // Like `is_short_`, it is the thread's own.
  bool is_short_ = false;     // A reply waits for memory, so no other job may start.
  Stepper stepper_;
  double rounds_lead_ = 0;  // The seconds by which rounds have had more than steps.

  mutable std::mutex mutex_;  // Guards all below. The thread alone changes `running_`, so it may read that freely.
  std::condition_variable changed_;
  Tasks waiting_;
  Tasks running_;
  std::vector<Slot> slots_;
  ServiceStats stats_;
  size_t tasks_ = 0;
  bool is_closing_ = false;
  bool is_out_of_time_ = false;
  std::thread worker_;
};

}  // namespace kvsift

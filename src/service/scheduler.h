#pragma once
#include <condition_variable>
#include <future>
#include <list>
#include <thread>

#include "service/job.h"
#include "session/batcher.h"

namespace kvsift {

/// Runs jobs in one loop on one thread, since each thread that calls ggml would get a team of its own. Each step takes
/// the replies on, and a micro-batch of the prompts. Their work on the disk is done by other threads meanwhile.
///
/// A job starts when the ledger has the memory and the disk for it and the others to go on for a while. If their
/// replies outgrow that, the newest starts again once it can run alone, so no job fails for what others hold.
///
/// What the next turn would have to read again is read while nothing else runs. Such a *rereading* takes no slot, and
/// gives way to any request that does not need it. Safe to use from several threads.
class Scheduler {
 public:
  Scheduler(const ServiceOptions& options, CheckpointCache& checkpoints);
  ~Scheduler();

  /// Throws Unavailable, as Enqueue would.
  void RequireRoom(size_t jobs) const;
  void Enqueue(std::vector<std::unique_ptr<Job>> jobs);

  /// Each throws InputError if there is no such slot.
  void RequireSlot(size_t slot) const;
  /// Null if its latest checkpoint is another owner's. It first waits for the rereadings that are due.
  CheckpointCache::Handle CheckpointOf(size_t slot, const std::string& owner);
  void SetCheckpoint(size_t slot, const std::string& owner, const CheckpointCache::Handle& checkpoint,
                     const CacheStats& cache);
  std::vector<SlotInfo> Slots(const std::string& owner) const;
  ServiceStats stats() const;
  void Close(std::chrono::milliseconds patience);

 private:
  struct Task {
    bool is_rereading() const { return job->request().reply_start.has_value(); }

    std::unique_ptr<Job> job;
    size_t slot = 0;
    size_t number = 0;  // A rereading has those two of its reply.
    bool is_awaited = false;
    bool runs_alone = false;  // It has had to give way to others.
    bool has_met_damage = false;
    double owed_seconds = 0;      // That its grammar has kept the others waiting.
    Job::Standing standing = {};  // As of when its sequence was last this thread's.
    std::optional<Strand> strand = {};
    bool has_started = false;
    std::future<std::exception_ptr> disk_work = {};
    std::atomic<bool> has_left_disk = false;
  };
  using Tasks = std::list<Task>;
  struct Slot {
    SlotInfo info;
    std::string owner;
    CheckpointCache::Handle checkpoint;
    size_t last_task = 0;
  };

  void Work();
  /// Takes a task on to its next pass or its end, as far as no disk is in the way.
  void Poll(Tasks::iterator task);
  void Admit();
  void Start(Tasks& from, Tasks::iterator task, const CheckpointCache::Match& match);
  /// Those that are awaited, and one other if the service is idle.
  void AdmitRereadings();
  void AddRereading(CheckedRequest request, const Task& origin);
  /// Has the rereadings make way for a new job, or be awaited by it.
  void MeetRereadings(const Job& job);
  /// Whether the running jobs leave it to start now.
  bool IsNext(const Job& job, const CheckpointCache::Match& match) const;
  std::optional<size_t> FreeSlot(const CheckedRequest& request, const CheckpointCache::Handle& continued) const;
  /// Whether the ledger admits the running jobs, and any that is `added`.
  bool Fits(Demand Job::Standing::* demand, const Job::Standing* added = nullptr) const;
  /// Gives each job a share of what no other needs or holds, and starts those that wait for that.
  void ShareMemory();
  /// Returns whether any job went on.
  bool Step();
  /// Those whose grammars have taken long sit out, until the others have had twice that time.
  void RepayFrom(double seconds);
  void Requeue(Tasks::iterator task);
  void End(Tasks::iterator task);
  void EndRereading(Tasks::iterator task);
  /// The running tasks that are requests.
  size_t Busy() const;
  void RequireRoomLocked(size_t jobs) const;

  const size_t queue_;
  CheckpointCache& checkpoints_;
  Batcher batcher_;           // Like the next, it is the thread's own.
  bool is_alone_ = false;     // Only one job runs.
  mutable std::mutex mutex_;  // Guards all below. The thread alone changes `running_`, so it may read that freely.
  std::condition_variable changed_;
  bool has_news_ = false;
  Tasks waiting_;
  Tasks running_;
  Tasks rereadings_;  // Those that have yet to run.
  std::vector<Slot> slots_;
  ServiceStats stats_;
  size_t tasks_ = 0;
  bool is_closing_ = false;
  bool is_closed_ = false;
  bool is_out_of_time_ = false;
  std::thread worker_;
};

}  // namespace kvsift

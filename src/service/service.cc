#include "kvsift/service.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/cancel.h"
#include "platform/atomic_file.h"
#include "platform/machine.h"
#include "service/scheduler.h"
#include "session/planner.h"

namespace kvsift {
namespace {

constexpr size_t kDefaultMemory = size_t{8} << 30;
constexpr size_t kMaxSlots = 256;
constexpr size_t kMaxQueue = 512;
/// A reply's end waits this long for the store, so that a client that has it can count on another replica.
constexpr std::chrono::seconds kStoreWait(1);

MemoryLimit MemoryFor(const Model& model, const ServiceOptions& options) {
  options.Validate();
  if (options.memory) return {*options.memory};
  return model.engine().WithGpus(std::min(kDefaultMemory, AvailableRam().value_or(2 * kDefaultMemory) / 2));
}

}  // namespace

void ServiceOptions::Validate() const {
  compression.Validate();
  if (slots < 1 || slots > kMaxSlots) throw InputError(Cat("-np must be from 1 to ", kMaxSlots, "."));
  if (queue > kMaxQueue) throw InputError(Cat("--max-queue must be at most ", kMaxQueue, "."));
}

struct Service::Parts {
  Parts(const Model& served, const ServiceOptions& options, MemoryLimit memory)
      : model(served),
        ledger(std::make_shared<Ledger>(
            memory.bytes, SpillOptions{options.compression.spill_dir, options.compression.spill_size}, memory.on_top)),
        checker(served, options, *ledger),
        checkpoints(std::make_shared<CheckpointCache>(options, ledger)),
        scheduler(options, *checkpoints) {}

  /// Makes the start's file a checkpoint for this request, unless there is one as good.
  void Offer(const ChatStart& start, const CacheFile& file, const CheckedRequest& request) const {
    const size_t tokens = start.text.tokens.size();
    if (!checker.CanStartFrom(file, request.plan) ||
        checkpoints->Find(request.scope, request.key).reach.prompt_tokens >= tokens)
      return;
    checkpoints->Add({request.scope, request.key.text().substr(0, request.key.Offset(tokens)), NewThread()}, file,
                     request.plan);
  }

  Model model;
  std::shared_ptr<Ledger> ledger;
  RequestChecker checker;
  std::shared_ptr<CheckpointCache> checkpoints;
  Scheduler scheduler;
};

Service::Service(const Model& model, const ServiceOptions& options)
    : parts_(std::make_unique<Parts>(model, options, MemoryFor(model, options))) {}

Service::~Service() = default;

Ticket Service::Submit(const Request& request) { return std::move(SubmitAll({&request, 1})[0]); }

std::vector<Ticket> Service::SubmitAll(std::span<const Request> requests) {
  parts_->scheduler.RequireRoom(requests.size());
  std::vector<Ticket> tickets;
  std::vector<std::unique_ptr<Job>> jobs;
  for (const Request& request : requests) {
    if (request.slot) parts_->scheduler.RequireSlot(*request.slot);
    const auto exchange = std::make_shared<Exchange>([weak = std::weak_ptr(parts_->checkpoints)] {
      if (const std::shared_ptr<CheckpointCache> checkpoints = weak.lock()) checkpoints->AwaitStore(kStoreWait);
    });
    tickets.emplace_back(exchange);
    jobs.push_back(std::make_unique<Job>(parts_->checker.Check(request), *parts_->checkpoints, exchange));
    const CheckedRequest& checked = jobs.back()->request();
    if (request.reuses_cache && !checked.skim)
      parts_->checkpoints->Retrieve(checked.scope, checked.key, {checked.prompt.tokens, checked.prompt.images},
                                    checked.plan);
    if (request.start && request.start->file) parts_->Offer(*request.start, *request.start->file, checked);
    CancelScope::Check();
  }
  parts_->scheduler.Enqueue(std::move(jobs));
  return tickets;
}

std::shared_ptr<const ChatStart> Service::Open(const std::string& path) const {
  return std::make_shared<ChatStart>(OpenChatStart(parts_->model, parts_->checker.format(), path));
}

std::string Service::ApplyTemplate(const Chat& chat) const { return PromptFor({chat}); }

std::string Service::PromptFor(const Request& request) const {
  return parts_->checker.ApplyTemplate(request).prompt.text;
}

size_t Service::CountTokens(const Request& request) const { return parts_->checker.CountTokens(request); }

std::string Service::TemplateAbilities() const { return parts_->checker.format().Abilities(); }

bool Service::PrintsDate() const { return parts_->checker.format().PrintsDate(); }

bool Service::CanMoveEntries() const { return parts_->checker.plan().CanMoveEntries(); }

std::vector<SlotInfo> Service::Slots(const std::string& owner) const { return parts_->scheduler.Slots(owner); }

SlotFile Service::SaveSlot(size_t slot, const std::string& owner, const std::string& path, const std::string& note) {
  const CheckpointCache::Handle checkpoint = parts_->scheduler.CheckpointOf(slot, owner);
  const AtomicFile output(path);
  SlotFile saved;
  output.Commit([&](std::FILE* file) {
    const std::optional<SlotFile> written =
        checkpoint ? parts_->checkpoints->Write(checkpoint, file, note) : std::nullopt;
    if (!written) throw InputError(Cat("slot ", slot, " holds no cache to save."));
    saved = *written;
  });
  return saved;
}

SlotFile Service::RestoreSlot(size_t slot, const std::string& owner, const std::string& path) {
  parts_->scheduler.RequireSlot(slot);
  const Model& model = parts_->model;
  const CacheFile file(path);
  const CacheFileInfo& info = file.info();
  const SavedText saved = file.Text(model);
  const std::string& pins = file.label().scope;
  const Plan plan = MakePlan(model, info.compression, true, parts_->ledger.get());
  const Scope scope(plan, owner, pins.empty() ? "text" : pins);
  const Transcript key = scope.Spell(model.engine().vocabulary(), saved.tokens, saved.images);
  const CheckpointCache::Match match = parts_->checkpoints->Find(scope, key);
  const std::string thread =
      match.nearest && 2 * match.shared_tokens >= key.tokens() ? match.nearest->thread : NewThread();
  parts_->scheduler.SetCheckpoint(slot, owner, parts_->checkpoints->Add({scope, key.text(), thread}, file, plan),
                                  info.stats);
  return {info.stats.tokens_seen, info.file_bytes, file.label().note, info.compression};
}

size_t Service::EraseSlot(size_t slot, const std::string& owner) {
  const CheckpointCache::Handle checkpoint = parts_->scheduler.CheckpointOf(slot, owner);
  if (!checkpoint) return 0;
  const size_t tokens = parts_->checkpoints->Erase(checkpoint);
  parts_->scheduler.SetCheckpoint(slot, owner, nullptr, {});
  return tokens;
}

ServiceStats Service::stats() const {
  ServiceStats stats = parts_->scheduler.stats();
  parts_->checkpoints->FillIn(stats);
  return stats;
}

void Service::Close(std::chrono::milliseconds patience) {
  parts_->scheduler.Close(patience);
  parts_->checkpoints->Close();
}

}  // namespace kvsift

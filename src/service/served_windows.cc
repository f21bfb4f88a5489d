#include "service/served_windows.h"

#include "base/strings.h"
#include "platform/machine.h"

namespace kvsift {
namespace {

class CheckpointedWindows final : public WindowCaches {
 public:
  CheckpointedWindows(const CheckedRequest& request, CheckpointCache& checkpoints)
      : request_(request), checkpoints_(checkpoints) {}

  bool Has(std::span<const Token> window) override {
    const CheckpointCache::Handle entry = Find(window);
    if (entry && thread_.empty()) thread_ = entry->thread;
    return entry != nullptr;
  }

  std::optional<Sequence> Open(std::span<const Token> window, WindowNote& /*note*/) override {
    const CheckpointCache::Handle entry = Find(window);
    std::optional<Sequence> sequence = entry ? checkpoints_.Open(entry, request_.plan) : std::nullopt;
    if (sequence) sequence->plan = std::make_shared<Plan>(request_.plan);
    return sequence;
  }

  void Forget(std::span<const Token> window) override {
    if (const CheckpointCache::Handle entry = Find(window)) checkpoints_.Forget(entry);
  }

  void Keep(Sequence& read, const WindowNote& /*note*/) override {
    checkpoints_.Add({.scope = request_.scope,
                      .text = ImageParts().Keys(read.cache.tokens()),
                      .thread = thread(),
                      .may_be_stored = false},
                     read);
  }

  /// Past these, each question would push out the windows that it is about to need.
  void RequireRoom(size_t windows, size_t bytes, size_t unread) override {
    const size_t files = windows * (DivideUp(request_.skim->text.rules().window, kSpanTokens) + 1);
    if (windows > CheckpointCache::kMaxEntries * 3 / 4 || files > MostOpenFiles() / 2)
      throw InputError(Cat("the text has ", windows, " windows, which are too many to hold open. Give a --cache-dir."));
    RequireCacheSize(bytes, checkpoints_.disk_bytes());
    checkpoints_.ledger()->RequireDisk(unread);
  }

  std::string thread() override { return thread_.empty() ? thread_ = NewThread() : thread_; }

 private:
  CheckpointCache::Handle Find(std::span<const Token> window) const {
    // As the start of a prompt, for which a checkpoint needs no logits.
    std::vector<Token> longer(window.begin(), window.end());
    longer.push_back(0);
    const CheckpointCache::Match match = checkpoints_.Find(request_.scope, {longer, ImageParts()});
    const bool is_whole =
        match.reach.prompt_tokens == window.size() && match.entry->checkpoint.tokens() == window.size();
    return is_whole ? match.entry : nullptr;
  }

  const CheckedRequest& request_;
  CheckpointCache& checkpoints_;
  std::string thread_;
};

}  // namespace

std::unique_ptr<WindowCaches> WindowCachesFor(const CheckedRequest& request, const Sequence& empty,
                                              CheckpointCache& checkpoints) {
  if (checkpoints.store() == nullptr || request.skim->is_piped)
    return std::make_unique<CheckpointedWindows>(request, checkpoints);
  return std::make_unique<StoredWindows>(*checkpoints.store(), empty, request.owner, request.skim->text.layout());
}

}  // namespace kvsift

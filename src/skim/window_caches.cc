#include "skim/window_caches.h"

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/bytes.h"

namespace kvsift {
namespace {

constexpr size_t kMostNamesNoted = 16;

std::string DigestOf(std::span<const Token> window) { return Sha256(ImageParts().Keys(window)); }

}  // namespace

void RequireCacheSize(size_t bytes, size_t most) {
  if (bytes <= most) return;
  throw InputError(Cat("the text's windows take ", FormatBytes(bytes), ", and --cache-size is ", FormatBytes(most),
                       ". Give --cache-size ", DivideUp(bytes, size_t{1} << 30), "GiB."));
}

StoredWindows::StoredWindows(Store& store, Sequence empty, const std::string& owner, const Layout& names)
    : store_(store), empty_(std::move(empty)), scope_(*empty_.plan, owner, "") {
  for (const PlacedFile& file : names | std::views::take(kMostNamesNoted)) names_.push_back({file.name});
  empty_.streams = true;
}

DocumentStore StoredWindows::Find(std::span<const Token> window) {
  // Windows share no entries, and in one scope each would be compared with all the others.
  Scope own = scope_;
  own.id = (own.id.substr(0, Scope::kOwnerDigits) + Sha256(own.id + DigestOf(window))).substr(0, Scope::kDigits);
  return {store_, std::move(own), empty_, window};
}

bool StoredWindows::Has(std::span<const Token> window) {
  const DocumentStore found = Find(window);
  const std::scoped_lock lock(mutex_);
  // So a text and its edits are listed and erased as one.
  if (found.reach() > 0 && thread_.empty()) thread_ = found.thread;
  return found.reach() > 0;
}

std::optional<Sequence> StoredWindows::Open(std::span<const Token> window, WindowNote& note) {
  DocumentStore place = Find(window);
  std::optional<Sequence> sequence = place.Take(empty_);
  if (sequence) note = WindowNote::Parse(place.note(), empty_.cache.shape());
  return sequence;
}

void StoredWindows::Forget(std::span<const Token> window) { Find(window).Remove(); }

void StoredWindows::Keep(Sequence& read, const WindowNote& note) {
  DocumentStore place = Find(read.cache.tokens());
  place.thread = thread();
  place.Keep(read, note.Text(names_));
  const std::scoped_lock lock(mutex_);
  if (!place.fault.empty()) fault_ = place.fault;
}

void StoredWindows::RequireRoom(size_t /*windows*/, size_t bytes, size_t unread) {
  RequireCacheSize(bytes, store_.catalog.options.bytes);
  const std::string folder = store_.catalog.Folder();
  if (const DiskSpace space = SpaceIn(folder); unread > SaturatingSub(space.free, space.headroom)) {
    throw InputError(Cat("the text's windows take ", FormatBytes(unread), " more, and the disk of ", Quote(folder),
                         " can spare ", FormatBytes(SaturatingSub(space.free, space.headroom)),
                         ". Give a --cache-dir on another."));
  }
}

std::string StoredWindows::thread() {
  const std::scoped_lock lock(mutex_);
  if (thread_.empty()) thread_ = NewThread();
  return thread_;
}

std::string StoredWindows::fault() {
  const std::scoped_lock lock(mutex_);
  return fault_;
}

bool SpilledWindows::Has(std::span<const Token> window) {
  const std::scoped_lock lock(mutex_);
  return caches_.contains(DigestOf(window));
}

std::optional<Sequence> SpilledWindows::Open(std::span<const Token> window, WindowNote& /*note*/) {
  const std::scoped_lock lock(mutex_);
  const auto found = caches_.find(DigestOf(window));
  if (found == caches_.end()) return std::nullopt;
  return Rejoin(found->second, *empty_.plan, empty_.cache.ledger(), {{window.begin(), window.end()}});
}

void SpilledWindows::Forget(std::span<const Token> window) {
  const std::scoped_lock lock(mutex_);
  caches_.erase(DigestOf(window));
}

void SpilledWindows::Keep(Sequence& read, const WindowNote& /*note*/) {
  SplitCache cache = read.plan->shape.needs_state() ? SplitCache::Of(read, {"session"}, read.cache.ledger()->Folder())
                                                    : SplitCache{read.cache.full().extents()};
  const std::scoped_lock lock(mutex_);
  caches_[DigestOf(read.cache.tokens())] = std::move(cache);
}

void SpilledWindows::RequireRoom(size_t /*windows*/, size_t /*bytes*/, size_t unread) {
  empty_.cache.ledger()->RequireDisk(unread);
}

}  // namespace kvsift

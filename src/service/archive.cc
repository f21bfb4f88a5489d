#include "service/archive.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/arithmetic.h"
#include "base/digest.h"
#include "base/folders.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/cancel.h"

namespace kvsift {
namespace {

/// Of a scope whose model was known by the starts of its tensors alone.
constexpr size_t kOldIdLength = 32;
constexpr std::string_view kExtension = ".kvs";

std::string EndOfName(std::string_view text) { return Cat('-', text.size(), '-', QuickDigest(text), kExtension); }

/// Unset for any file that is not a snapshot, which the store may hold too.
std::optional<size_t> LengthIn(std::string_view name) {
  constexpr size_t kDigestLength = 32;
  const size_t id = name.find_first_not_of("0123456789abcdef");
  const size_t digest = kDigestLength + kExtension.size();
  if ((id != Scope::kIdLength && id != kOldIdLength) || name.size() < id + 3 + digest) return {};
  size_t length = 0;
  const char* end = &name[name.size() - digest - 1];
  const bool has_length = std::from_chars(&name[id + 1], end, length).ptr == end;
  return has_length && name.ends_with(kExtension) ? std::optional(length) : std::nullopt;
}

}  // namespace

Archive::Archive(const std::string& address, size_t most_bytes, Outbox::Warn warn, std::function<File()> new_file)
    : most_bytes_(most_bytes), warn_(std::move(warn)) {
  if (Lowercase(address).starts_with("s3://")) {
    OpenS3(address, std::move(new_file));
  } else if (address.find("://") == std::string::npos) {
    store_ = OpenFolderStore(address);
  } else {
    throw InputError(Cat("--cache-dir takes a folder or an s3:// address, not ", Quote(address), "."));
  }
}

void Archive::OpenS3(const std::string& address, std::function<File()> new_file) {
  store_ = OpenS3Store(address, std::move(new_file));
  try {
    store_->List("-");
  } catch (const Unavailable& error) {
    warn_(Cat(error.what(), " It will be tried again."));
  } catch (const Error& error) {
    throw InputError(Cat("cannot keep snapshots in S3: ", error.what()));
  }
  try {
    if (OwnCacheFolder().empty()) throw InputError("there is no cache folder. Set XDG_CACHE_HOME.");
    [[maybe_unused]] const std::error_code shown_by_the_outbox = MakePrivateFolder(OwnCacheFolder());
    if (const std::string objection = ObjectionToFolder(OwnCacheFolder()); !objection.empty())
      throw InputError(Cat("the cache folder ", objection, ". Set XDG_CACHE_HOME to one on a local disk."));
    const std::string name = QuickDigest(address.substr(0, address.find_last_not_of('/') + 1));
    outbox_.emplace(OwnCacheFolder() / "outbox" / name, most_bytes_, std::bind_front(&Archive::Store, this), warn_);
  } catch (const InputError& error) {
    warn_(Cat("a snapshot that S3 does not take has nowhere to wait: ", error.what()));
  }
}

std::string Archive::NameOf(const Scope& scope, std::string_view text) { return scope.id + EndOfName(text); }

std::vector<size_t> Archive::SavedStarts(const Scope& scope, std::string_view text, size_t least_bytes,
                                         Asking asking) const {
  constexpr std::chrono::milliseconds kPoll(50);
  while (!listings_.try_acquire_for(kPoll)) CancelScope::Check();
  const std::unique_ptr<const Archive, void (*)(const Archive*)> turn(
      this, [](const Archive* self) { self->listings_.release(); });
  // The outbox first, since a snapshot leaves it only once it is in the store.
  std::vector<StoredFile> files = outbox_ ? outbox_->files().List(scope.id) : std::vector<StoredFile>();
  try {
    if (asking != Asking::kOutboxAlone) std::ranges::move(store_->List(scope.id), std::back_inserter(files));
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    if (asking == Asking::kAll || !outbox_) throw;
  }
  std::vector<size_t> lengths;
  for (const StoredFile& file : files) {
    const std::optional<size_t> length = LengthIn(file.name);
    if (length && *length >= least_bytes && *length <= text.size() &&
        file.name == NameOf(scope, text.substr(0, *length)))
      lengths.push_back(*length);
  }
  std::ranges::sort(lengths, std::greater());
  return lengths;
}

std::optional<Archive::Found> Archive::Find(const Scope& scope, const Transcript& prompt, size_t least_bytes) const {
  for (const size_t length : SavedStarts(scope, prompt.text(), least_bytes + 1, Asking::kWhatAnswers)) {
    if (!prompt.IsBoundary(length)) continue;
    const auto text = std::string_view(prompt.text()).substr(0, length);
    const std::string name = NameOf(scope, text);
    File file = outbox_ ? outbox_->files().Get(name) : nullptr;
    if (!file) file = store_->Get(name);
    if (!file) continue;
    try {
      CacheFile snapshot(std::move(file), name);
      if (snapshot.label().name != name) throw DamagedData(Cat(Quote(name), " was saved under another name."));
      return Found{std::move(snapshot), std::string(text)};
    } catch (const DamagedData& error) {
      warn_(Cat(error.what(), " It is removed."));
      if (outbox_) outbox_->files().Remove(name);
      store_->Remove(name);
    } catch (const InputError& error) {
      warn_(error.what());
    }
  }
  return std::nullopt;
}

bool Archive::Holds(const Checkpoint& checkpoint, size_t slack) const {
  const std::string_view text = checkpoint.text();
  // Waiting for a store that lags would keep the next snapshots off the disk. At worst, one is uploaded twice.
  const Asking asking = outbox_ && outbox_->counts().waiting > 0 ? Asking::kOutboxAlone : Asking::kWhatAnswers;
  return !SavedStarts(checkpoint.scope(), text, Excess(text.size(), slack), asking).empty();
}

void Archive::Put(const Checkpoint& checkpoint, std::FILE* file) {
  const size_t bytes = FileSize(file);
  if (bytes > most_bytes_) throw Error(Cat("its ", FormatBytes(bytes), " are more than --cache-size."));
  const std::string name = NameOf(checkpoint.scope(), checkpoint.text());
  if (!outbox_ || !outbox_->Add(name, file)) Store(name, file);
}

void Archive::Store(const std::string& name, std::FILE* file) {
  size_t total = FileSize(file);
  // The new one first, so that a failure costs no old one.
  store_->Put(name, file);
  std::vector<StoredFile> others = store_->List("");
  std::erase_if(others, [&](const StoredFile& other) { return other.name == name || !LengthIn(other.name); });
  std::ranges::sort(others, std::greater(), &StoredFile::used);
  for (const StoredFile& other : others) {
    total += other.bytes;
    if (total > most_bytes_) store_->Remove(other.name);
  }
  ++stored_;
}

void Archive::Erase(const Checkpoint& checkpoint) {
  const std::unique_lock pause = outbox_ ? outbox_->Pause() : std::unique_lock<std::mutex>();
  const std::string_view text = checkpoint.text();
  for (const size_t length : SavedStarts(checkpoint.scope(), text, 0, Asking::kAll)) {
    const std::string name = NameOf(checkpoint.scope(), text.substr(0, length));
    if (outbox_) outbox_->files().Remove(name);
    store_->Remove(name);
  }
  EraseOldStarts(text);
}

void Archive::EraseOldStarts(std::string_view text) {
  for (const SnapshotStore* store : {outbox_ ? &outbox_->files() : nullptr, &std::as_const(*store_)}) {
    for (const StoredFile& file : store != nullptr ? store->List("") : std::vector<StoredFile>()) {
      const std::optional<size_t> length = LengthIn(file.name);
      if (length && *length <= text.size() && file.name.substr(kOldIdLength) == EndOfName(text.substr(0, *length)))
        store->Remove(file.name);
    }
  }
}

void Archive::AwaitUploads(std::chrono::steady_clock::time_point deadline) {
  if (outbox_) outbox_->Await(deadline);
}

void Archive::Close() {
  if (outbox_) outbox_->Close();
}

void Archive::AddCountsTo(ServiceStats& stats) const {
  const Outbox::Counts counts = outbox_ ? outbox_->counts() : Outbox::Counts();
  stats.snapshots_saved += stored_;
  stats.snapshots_waiting += counts.waiting;
  stats.failed_saves += counts.failures;
}

}  // namespace kvsift

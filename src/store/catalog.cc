#include "store/catalog.h"

#include <algorithm>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/cancel.h"
#include "store/scope.h"

namespace kvsift {
namespace {

/// Others may write too, so the store is listed again after writing this share of its size.
constexpr size_t kListingShare = 8;

}  // namespace

Catalog::Catalog(StoreOptions given, std::shared_ptr<Ledger> ledger)
    : options(std::move(given)), ledger_(std::move(ledger)) {
  if (Lowercase(options.address).starts_with("s3://")) {
    OpenS3();
  } else if (options.address.find("://") == std::string::npos) {
    files_ = OpenFolderStore(options.address);
    folder_ = std::filesystem::absolute(options.address);
    Refresh("");
  } else {
    throw InputError(Cat("--cache-dir takes a folder or an s3:// address, not ", Quote(options.address), "."));
  }
}

void Catalog::OpenS3() {
  files_ = OpenS3Store(options.address, [this] { return UnnamedFile(ledger_->Folder()); });
  unlisted_bytes_ = options.bytes;
  try {
    files_->List("-");
  } catch (const Unavailable& error) {
    options.warn(Cat(error.what(), " It will be tried again."));
  } catch (const Error& error) {
    throw InputError(Cat("cannot keep caches in S3: ", error.what()));
  }
  try {
    const std::string name = QuickDigest(options.address.substr(0, options.address.find_last_not_of('/') + 1));
    const std::string folder = Cat(SpillFolder(""), "/outbox/", name);
    outbox_.emplace(folder, options.bytes, std::bind_front(&Catalog::Upload, this), options.warn);
    folder_ = folder;
  } catch (const Error&) {
    options.warn("a cache that S3 does not take has nowhere to wait. Set XDG_CACHE_HOME to a folder on a local disk.");
  }
}

std::string Catalog::OwnerOf(const std::string& name) {
  static const std::string nobody = Scope::OwnerId("");
  if (StoredName::Parse(name)) return name.substr(0, Scope::kOwnerDigits);
  const bool is_old = name.starts_with("document-") ||
                      (name.find_first_not_of("0123456789abcdef") == kOldScopeDigits && name[kOldScopeDigits] == '-');
  return is_old && name.ends_with(".kvs") ? nobody : "";
}

void Catalog::Refresh(const std::string& prefix, bool must_answer, bool with_times) {
  constexpr std::chrono::milliseconds kPoll(50);
  while (!listings_.try_acquire_for(kPoll)) CancelScope::Check();
  const std::unique_ptr<Catalog, void (*)(Catalog*)> turn(this, [](Catalog* self) { self->listings_.release(); });
  const Time start = std::chrono::system_clock::now();
  const auto is_known = [&](const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return !with_times && known_.contains(name);
  };
  // The outbox first, since a file leaves it only once it is in the store.
  StoredFiles files = outbox_ ? outbox_->files().List(prefix, is_known) : StoredFiles();
  bool has_answered = true;
  try {
    files.merge(files_->List(prefix, is_known));
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    if (must_answer || !outbox_) throw;
    has_answered = false;
  }
  const std::scoped_lock lock(mutex_);
  for (auto file = known_.lower_bound(prefix); has_answered && file != known_.end() && file->first.starts_with(prefix);)
    file = files.contains(file->first) || file->second.used >= start ? std::next(file) : known_.erase(file);
  for (const auto& [name, use] : files) {
    if (use.bytes > 0 && !OwnerOf(name).empty()) known_[name] = {use.bytes, std::max(use.used, known_[name].used)};
  }
}

std::vector<std::string> Catalog::Names(const std::string& prefix) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  for (auto file = known_.lower_bound(prefix); file != known_.end() && file->first.starts_with(prefix); ++file)
    names.push_back(file->first);
  return names;
}

std::vector<StoredName> Catalog::Known(const std::string& prefix) const {
  std::vector<StoredName> names;
  for (const std::string& name : Names(prefix)) {
    if (std::optional<StoredName> parsed = StoredName::Parse(name)) names.push_back(std::move(*parsed));
  }
  return names;
}

File Catalog::Get(const std::string& name) const {
  File file = outbox_ ? outbox_->files().Get(name) : nullptr;
  return file ? std::move(file) : files_->Get(name);
}

bool Catalog::Touch(const std::string& stem, Time time) {
  const std::scoped_lock lock(mutex_);
  const auto file = known_.lower_bound(stem);
  if (file == known_.end() || !file->first.starts_with(stem)) return false;
  file->second.used = time;
  if (files_->Touch(file->first, time)) return true;
  known_.erase(file);
  return false;
}

void Catalog::Put(const std::string& name, std::FILE* content, Time time) {
  const bool waits = outbox_ && outbox_->Add(name, content);
  if (!waits) Upload(name, content);
  files_->Touch(name, time);
  const std::scoped_lock lock(mutex_);
  known_[name] = {FileSize(content), time};
}

void Catalog::Upload(const std::string& name, std::FILE* content) {
  // The new one first, so that a failure costs no old one.
  files_->Put(name, content);
  ++saved;
  if (std::string owner = OwnerOf(name); !owner.empty()) {
    const std::scoped_lock lock(mutex_);
    known_.emplace(name, FileUse{FileSize(content), std::chrono::system_clock::now()});
    owners_.insert(std::move(owner));
  }
  unlisted_bytes_ += FileSize(content);
  if (unlisted_bytes_ > options.bytes / kListingShare) {
    Refresh("", false, true);
    unlisted_bytes_ = 0;
  }
  Trim();
}

void Catalog::Trim() {
  std::vector<std::pair<FileUse, std::string>> own;
  std::unique_lock lock(mutex_);
  size_t total = 0;
  for (const auto& [name, use] : known_) total += use.bytes;
  if (total <= options.bytes) return;
  for (const auto& [name, use] : known_) {
    if (owners_.contains(OwnerOf(name))) own.emplace_back(use, name);
  }
  lock.unlock();
  std::ranges::sort(own, std::greater(), [](const auto& file) { return file.first.used; });
  for (size_t kept = 0; const auto& [use, name] : own) {
    kept += use.bytes;
    if (kept > options.bytes) Remove(name);
  }
}

void Catalog::Remove(const std::string& name) {
  if (outbox_) outbox_->files().Remove(name);
  files_->Remove(name);
  const std::scoped_lock lock(mutex_);
  known_.erase(name);
}

void Catalog::Close() {
  if (outbox_) return outbox_->Close();
  if (saved == 0) return;
  Refresh("");
  Trim();
}

}  // namespace kvsift

#pragma once
#include <atomic>
#include <map>
#include <semaphore>
#include <set>

#include "cache/full/ledger.h"
#include "store/outbox.h"
#include "store/stored_name.h"

namespace kvsift {

struct StoreOptions {
  std::string address;  // A folder, or s3://BUCKET/PREFIX.
  size_t bytes;
  Outbox::Warn warn = [](const std::string& /*message*/) {};
};

/// A store's files, as far as this process knows them, so that a write needs no listing. It keeps those of the owners
/// that it has written for within their size. Everything throws Error. Safe to use from several threads.
class Catalog {
 public:
  using Time = std::chrono::system_clock::time_point;

  /// A file of a release before 0.3.0 is named by so many digits, and the length and the digest of its text.
  static constexpr size_t kOldScopeDigits = 32;

  /// A store that is only down is reported. Downloads go to the ledger's folder.
  Catalog(StoreOptions options, std::shared_ptr<Ledger> ledger);

  /// The OwnerId of a file that kvsift has stored, or "". Those of releases before 0.3.0 count as having no key.
  static std::string OwnerOf(const std::string& name);
  /// Where a new file is best made, so that it need not be copied.
  std::string Folder() const { return folder_.empty() ? ledger_->Folder() : folder_; }

  /// Learns what others have done to the files with this prefix. Unless it `must_answer`, a store that fails is left
  /// to the outbox.
  void Refresh(const std::string& prefix, bool must_answer = false, bool with_times = false);
  std::vector<std::string> Names(const std::string& prefix) const;
  std::vector<StoredName> Known(const std::string& prefix) const;
  /// Null if it has gone.
  File Get(const std::string& name) const;
  /// Whether any file starts with `stem`. That then counts as used at this time.
  bool Touch(const std::string& stem, Time time);
  void Put(const std::string& name, std::FILE* content, Time time);
  void Remove(const std::string& name);

  /// Null unless files wait for S3.
  Outbox* outbox() { return outbox_ ? &*outbox_ : nullptr; }
  /// Uploads what it can, and trims by what is there now.
  void Close();

  const StoreOptions options;
  std::atomic<size_t> saved = 0;

 private:
  void OpenS3();
  /// Then removes the files that were used longest ago, until the rest fit.
  void Upload(const std::string& name, std::FILE* content);
  void Trim();

  const std::shared_ptr<Ledger> ledger_;
  std::string folder_;
  std::unique_ptr<FileStore> files_;
  /// A listing's memory grows with the store, so only a few are made at once.
  std::counting_semaphore<> listings_{4};
  std::atomic<size_t> unlisted_bytes_ = 0;  // Written since all was listed.
  mutable std::mutex mutex_;                // Guards the next two.
  std::map<std::string, FileUse> known_;
  std::set<std::string> owners_;
  std::optional<Outbox> outbox_;  // Last, since its thread uses the others.
};

}  // namespace kvsift

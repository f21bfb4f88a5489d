#pragma once
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "store/file_store.h"

namespace kvsift {

/// A local folder where files wait for a store that may fail, and the thread that uploads them: also those that an
/// earlier process has left. Safe to use from several threads.
class Outbox {
 public:
  /// Throws Error.
  using Upload = std::function<void(const std::string& name, std::FILE* content)>;
  using Warn = std::function<void(const std::string&)>;

  /// Throws InputError if the folder cannot be written.
  Outbox(const std::string& folder, size_t most_bytes, Upload upload, Warn warn);
  ~Outbox() { Close(); }

  const FileStore& files() const { return *files_; }
  /// False if there is no room.
  bool Add(const std::string& name, std::FILE* content);
  /// Until all that were added so far have been tried.
  void Await(std::chrono::steady_clock::time_point deadline);
  /// Nothing is uploaded while the result lives.
  std::unique_lock<std::mutex> Pause() { return std::unique_lock(uploading_); }
  /// Tries once more, and ends the thread.
  void Close();

  struct Counts {
    size_t waiting = 0;
    size_t bytes = 0;
    size_t failures = 0;
  };
  Counts counts() const;

 private:
  void Work();
  /// Returns the last failure's cause, or "".
  std::string UploadAll();

  const std::string folder_;
  const std::unique_ptr<FileStore> files_;
  const size_t most_bytes_;
  const Upload upload_;
  const Warn warn_;
  std::mutex uploading_;
  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  size_t added_ = 0;
  size_t tried_ = 0;
  Counts counts_;
  bool is_closing_ = false;
  std::thread worker_;
};

}  // namespace kvsift

#include "store/outbox.h"

#include <algorithm>
#include <utility>

#include "base/byte_stream.h"
#include "base/strings.h"

namespace kvsift {
namespace {

constexpr std::chrono::seconds kFirstRetry(1);
constexpr std::chrono::seconds kLastRetry(32);

}  // namespace

Outbox::Outbox(const std::string& folder, size_t most_bytes, Upload upload, Warn warn)
    : folder_(folder),
      files_(OpenFolderStore(folder)),
      most_bytes_(most_bytes),
      upload_(std::move(upload)),
      warn_(std::move(warn)),
      counts_{files_->List("").size()},
      worker_([this] { Work(); }) {}

bool Outbox::Add(const std::string& name, std::FILE* content) {
  try {
    if (counts().bytes + FileSize(content) > most_bytes_) return false;
    files_->Put(name, content);
  } catch (const Error&) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  ++added_;
  ++counts_.waiting;
  counts_.bytes += FileSize(content);
  changed_.notify_all();
  return true;
}

std::string Outbox::UploadAll() {
  std::string failure;
  Counts left;
  try {
    for (const auto& [name, use] : files_->List("")) {
      const std::scoped_lock lock(uploading_);
      try {
        if (const File content = files_->Get(name)) upload_(name, content.get());
        files_->Remove(name);
      } catch (const std::exception& error) {
        failure = error.what();
      }
    }
    for (const auto& [name, use] : files_->List("")) left = {left.waiting + 1, left.bytes + use.bytes};
  } catch (const std::exception& error) {
    failure = error.what();
  }
  const std::scoped_lock lock(mutex_);
  counts_ = {left.waiting, left.bytes, counts_.failures + (failure.empty() ? 0 : 1)};
  return failure;
}

void Outbox::Work() {
  std::unique_lock lock(mutex_);
  for (auto retry = kFirstRetry;;) {
    const bool is_last = is_closing_;
    const size_t added = added_;
    lock.unlock();
    const std::string failure = UploadAll();
    if (!failure.empty() && (is_last || retry == kFirstRetry))
      warn_(Cat("caches wait in ", folder_, is_last ? " for the next start: " : " for another try: ", failure));
    lock.lock();
    tried_ = added;
    changed_.notify_all();
    if (is_last) return;
    const auto has_news = [&] { return is_closing_ || added_ > tried_; };
    failure.empty() ? changed_.wait(lock, has_news) : static_cast<void>(changed_.wait_for(lock, retry, has_news));
    retry = failure.empty() ? kFirstRetry : std::min(2 * retry, kLastRetry);
  }
}

void Outbox::Await(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&, added = added_] { return tried_ >= added; });
}

void Outbox::Close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  changed_.notify_all();
  lock.unlock();
  worker_.join();
}

Outbox::Counts Outbox::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

}  // namespace kvsift

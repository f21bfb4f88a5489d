#pragma once
#include <map>
#include <mutex>

#include "skim/window_note.h"
#include "store/document_store.h"

namespace kvsift {

/// Where the windows that have been read wait for the next question. All of it may wait for the disk.
class WindowCaches {
 public:
  virtual ~WindowCaches() = default;

  virtual bool Has(std::span<const Token> window) = 0;
  /// None if it has gone. Damage may show only in a pass. `note` is set if it was kept too.
  virtual std::optional<Sequence> Open(std::span<const Token> window, WindowNote& note) = 0;
  virtual void Forget(std::span<const Token> window) = 0;
  /// All of `read` is sealed.
  virtual void Keep(Sequence& read, const WindowNote& note) = 0;
  /// Throws InputError or DiskError unless it can hold so many windows of `bytes` in all, and is yet to get `unread`.
  virtual void RequireRoom(size_t windows, size_t bytes, size_t unread) = 0;
  /// The conversation that they belong to, and why some are not kept.
  virtual std::string thread() { return ""; }
  virtual std::string fault() { return ""; }
};

/// In a store, which must outlive it, for other processes too. Safe to use from several threads.
class StoredWindows final : public WindowCaches {
 public:
  /// Each window starts as a copy of `empty`. `names` are those of the files, for a listing.
  StoredWindows(Store& store, Sequence empty, const std::string& owner, const Layout& names);

  bool Has(std::span<const Token> window) override;
  std::optional<Sequence> Open(std::span<const Token> window, WindowNote& note) override;
  void Forget(std::span<const Token> window) override;
  void Keep(Sequence& read, const WindowNote& note) override;
  void RequireRoom(size_t windows, size_t bytes, size_t unread) override;
  std::string thread() override;
  std::string fault() override;

 private:
  DocumentStore Find(std::span<const Token> window);

  Store& store_;
  Sequence empty_;
  const Scope scope_;
  Layout names_;
  std::mutex mutex_;
  std::string thread_;
  std::string fault_;
};

/// In files that have no name, for as long as it lives. Safe to use from several threads.
class SpilledWindows final : public WindowCaches {
 public:
  explicit SpilledWindows(Sequence empty) : empty_(std::move(empty)) {}

  bool Has(std::span<const Token> window) override;
  std::optional<Sequence> Open(std::span<const Token> window, WindowNote& note) override;
  void Forget(std::span<const Token> window) override;
  void Keep(Sequence& read, const WindowNote& note) override;
  void RequireRoom(size_t windows, size_t bytes, size_t unread) override;

 private:
  const Sequence empty_;
  std::mutex mutex_;
  std::map<std::string, SplitCache> caches_;  // By a digest of their tokens.
};

/// Throws InputError, with the flag that would do, if windows of so many bytes are past a --cache-size.
void RequireCacheSize(size_t bytes, size_t most);

}  // namespace kvsift

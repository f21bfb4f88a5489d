#include "platform/child.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "base/byte_stream.h"
#include "base/files.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "platform/machine.h"
#include "platform/native.h"
#include "platform/unnamed_file.h"

namespace kvsift {
namespace {

constexpr size_t kMostErrorBytes = 4096;
constexpr int kPollMilliseconds = 50;

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (!native::OpenPipe(ends)) throw std::system_error(errno, std::generic_category());
    reading.reset(fdopen(ends[0], "r"));
    writing.reset(fdopen(ends[1], "w"));
    if (!reading || !writing) throw std::bad_alloc();
  }

  File reading;
  File writing;
};

pid_t Spawn(std::vector<std::string> command, const std::array<std::FILE*, 3>& streams) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  native::ForbidSockets(command, attributes);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; std::FILE* stream : streams)
    posix_spawn_file_actions_adddup2(&actions, fileno(stream), number++);
  pid_t id = 0;
  const int fault = posix_spawn(&id, arguments[0], &actions, &attributes, arguments.data(), native::Variables());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (fault != 0) throw std::system_error(fault, std::generic_category());
  return id;
}

/// It is killed if it has not ended by then.
class Child {
 public:
  Child(pid_t id, const ChildLimits& limits) : id_(id) { native::Limit(id, limits); }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  bool HasMoreThan(size_t bytes) const { return native::UnlimitedBytesOf(id_) > bytes; }

  /// None while it runs.
  std::optional<bool> Succeeded() {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) == 0) return std::nullopt;
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_;
};

/// A stream that has ended is polled no more.
std::string_view ReadReady(pollfd& stream, std::span<char> block) {
  if (stream.revents == 0) return {};
  const ssize_t count = read(stream.fd, block.data(), block.size());
  if (count > 0) return {block.data(), static_cast<size_t>(count)};
  stream.fd = -1;
  return {};
}

ChildResult Collect(Child& child, std::array<pollfd, 2> streams, const ChildLimits& limits,
                    const std::stop_token& stop) {
  using End = ChildResult::End;
  ChildResult result;
  std::vector<char> block(size_t{1} << 16);
  for (const auto end = std::chrono::steady_clock::now() + limits.time; std::chrono::steady_clock::now() < end;) {
    if (stop.stop_requested()) throw Cancelled();
    if (child.HasMoreThan(limits.memory_bytes)) return {End::kFailed, "", "out of memory"};
    const bool is_silent = streams[0].fd < 0 && streams[1].fd < 0;
    if (const std::optional<bool> succeeded = is_silent ? child.Succeeded() : std::nullopt) {
      result.end = *succeeded ? End::kSucceeded : End::kFailed;
      return result;
    }
    if (poll(streams.data(), streams.size(), is_silent ? 1 : kPollMilliseconds) <= 0) continue;
    result.output += ReadReady(streams[0], block);
    const std::string_view errors = ReadReady(streams[1], block);
    if (result.errors.size() < kMostErrorBytes) result.errors += errors;
    if (result.output.size() > limits.output_bytes) return {End::kWroteTooMuch};
  }
  return {End::kTookTooLong};
}

}  // namespace

std::optional<std::string> FindProgram(const std::string& name) {
  std::error_code ignored;
  const std::filesystem::path own = std::filesystem::path(native::OwnProgram()).parent_path();
  std::istringstream folders(Cat(Environment({"PATH"}).value_or(""), ':', (own / "converters/bin").string()));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = Cat(folder, '/', name);
    // The current folder may be the one that is being read.
    if (folder.starts_with('/') && std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0)
      return path;
  }
  return std::nullopt;
}

ChildResult RunChild(const std::vector<std::string>& command, std::string_view input, const ChildLimits& limits,
                     const std::stop_token& stop) try {
  // A converter may seek in its input.
  const File given = MemoryFile();
  ByteWriter(given.get()).Bytes(input.data(), input.size());
  if (std::fseek(given.get(), 0, SEEK_SET) != 0) throw std::system_error(errno, std::generic_category());
  Pipe output;
  Pipe errors;
  // On a thread of its own, whose filter ends with it.
  const std::array streams = {given.get(), output.writing.get(), errors.writing.get()};
  Child child(std::async(std::launch::async, [&] { return Spawn(command, streams); }).get(), limits);
  output.writing.reset();
  errors.writing.reset();
  return Collect(child, {{{fileno(output.reading.get()), POLLIN}, {fileno(errors.reading.get()), POLLIN}}}, limits,
                 stop);
} catch (const std::system_error& error) {
  throw Error(Cat("cannot run ", Quote(command[0]), ": ", error.code().message(), "."));
}

}  // namespace kvsift

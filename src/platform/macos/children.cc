#include <crt_externs.h>
#include <fcntl.h>
#include <libproc.h>
#include <unistd.h>

#include "platform/native.h"

namespace kvsift::native {

std::string OwnProgram() {
  std::array<char, PROC_PIDPATHINFO_MAXSIZE> path{};
  proc_pidpath(getpid(), path.data(), path.size());
  return path.data();
}

bool OpenPipe(std::array<int, 2>& ends) {
  return pipe(ends.data()) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) != -1 &&
         fcntl(ends[1], F_SETFD, FD_CLOEXEC) != -1;
}

void ForbidSockets(std::vector<std::string>& command, posix_spawnattr_t& attributes) {
  // Another thread's descriptor may not be marked yet, since that takes a second call here.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_CLOEXEC_DEFAULT);
  constexpr const char* kSandbox = "/usr/bin/sandbox-exec";
  if (access(kSandbox, X_OK) == 0)
    command.insert(command.begin(), {kSandbox, "-p", "(version 1) (allow default) (deny network*)"});
}

char** Variables() { return *_NSGetEnviron(); }

// No call sets another process's limits.
void Limit(pid_t /*child*/, const ChildLimits& /*limits*/) {}

std::optional<size_t> UnlimitedBytesOf(pid_t child) {
  rusage_info_v2 use{};
  if (proc_pid_rusage(child, RUSAGE_INFO_V2, reinterpret_cast<rusage_info_t*>(&use)) != 0) return std::nullopt;
  return use.ri_phys_footprint;
}

}  // namespace kvsift::native

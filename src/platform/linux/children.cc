#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "platform/native.h"

namespace kvsift::native {

std::string OwnProgram() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

bool OpenPipe(std::array<int, 2>& ends) { return pipe2(ends.data(), O_CLOEXEC) == 0; }

void ForbidSockets(std::vector<std::string>& /*command*/, posix_spawnattr_t& /*attributes*/) {
  std::array<sock_filter, 4> rules = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

char** Variables() { return environ; }

void Limit(pid_t child, const ChildLimits& limits) {
  // The first also ends one that outlives this process.
  const rlim_t seconds = std::chrono::ceil<std::chrono::seconds>(limits.time).count() + 1;
  for (const auto& [resource, most] : {std::pair{RLIMIT_CPU, seconds}, {RLIMIT_DATA, limits.memory_bytes}}) {
    const rlimit limit{most, most};
    prlimit(child, resource, &limit, nullptr);
  }
}

std::optional<size_t> UnlimitedBytesOf(pid_t /*child*/) { return std::nullopt; }

}  // namespace kvsift::native

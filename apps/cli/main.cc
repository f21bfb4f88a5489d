#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>

#include "commands.h"
#include "kvsift/error.h"
#include "kvsift/host.h"
#include "kvsift/system.h"
#include "terminal.h"

namespace {

int Fail(const char* message, int code) {
  kvsift::cli::ClearProgress();
  std::fprintf(stderr, "kvsift: %s\n", message);
  return code;
}

/// Unless `chat` or `serve` takes it over, Ctrl-C ends the process at once, wherever it is.
void Interrupt(int signal) {
  kvsift::WriteUnbuffered("\nkvsift: interrupted\n");
  std::_Exit(128 + signal);
}

void FailInGgml(const char* message) {
  std::fprintf(stderr, "kvsift: llama.cpp stopped; memory may be short, or the model damaged (%s).\n", message);
  std::_Exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  kvsift::UseOneHeap();
  std::signal(SIGINT, Interrupt);
  // So that a limit on file sizes fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  kvsift::SetFatalErrorHandler(FailInGgml);
  try {
    return kvsift::cli::Dispatch(argc, argv);
  } catch (const kvsift::InputError& error) {
    return Fail(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return Fail("out of memory. Bound the cache with --kv-memory, or lower -ub.", 1);
  } catch (const std::system_error& error) {
    // That is all that std::thread says.
    if (error.code() != std::errc::resource_unavailable_try_again) return Fail(error.what(), 1);
    return Fail("cannot start a thread: the limit on memory or on processes is too low (see ulimit -v and -u).", 1);
  } catch (const std::exception& error) {
    return Fail(error.what(), 1);
  }
}

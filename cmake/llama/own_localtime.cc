// llama.cpp's templates call localtime, and requests are rendered on many threads. glibc's gives them all one result,
// which holds UTC for a moment, so a prompt could get the wrong date. This one is seen by that library alone.
#include <ctime>

extern "C" [[gnu::visibility("hidden")]] std::tm* localtime(const std::time_t* timer) noexcept {
  thread_local std::tm result;
  return localtime_r(timer, &result);
}

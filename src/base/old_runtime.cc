// The three symbols that GCC 13 and 14 would take from their own libstdc++. With them, an installed kvsift runs on the
// system's, from GCC 12 on. It cannot bring its own: a Python process has loaded that one already, and two clash.
#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-std-namespace-modification)
#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE >= 13
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

namespace std {
// <iostream> refers to this, and counts on the library to set up the streams.
void ios_base_library_init() {}
}  // namespace std
static const std::ios_base::Init streams;

extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
#endif
// NOLINTEND(bugprone-reserved-identifier, bugprone-std-namespace-modification)

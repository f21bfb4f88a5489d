#pragma once
#include <gmock/gmock.h>

#include <string>

#include "kvsift/error.h"

namespace kvsift {

/// Matches a callable that throws `Exception` with `words` in its message.
template <typename Exception = InputError>
auto FailsWith(const std::string& words) {
  return testing::ThrowsMessage<Exception>(testing::HasSubstr(words));
}

}  // namespace kvsift

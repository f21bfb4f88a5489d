#pragma once
#include <cstddef>
#include <stdexcept>
#include <string>

namespace kvsift {

/// The base of everything kvsift throws. `what()` is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, a text or an option is at fault. The call changed nothing.
class InputError : public Error {
 public:
  using Error::Error;
};

/// llama.cpp can load the model, but kvsift cannot vouch for its attention.
class UnsupportedModel : public InputError {
 public:
  using InputError::InputError;
};

/// A prompt has more tokens than the context has positions.
class ContextOverflow : public InputError {
 public:
  ContextOverflow(const std::string& message, size_t prompt_tokens, size_t context_size, bool skims = false)
      : InputError(message), tokens(prompt_tokens), context(context_size), can_be_skimmed(skims) {}

  size_t tokens;
  size_t context;
  bool can_be_skimmed;  ///< The method `skim` would take it.
};

/// A service has too many requests waiting, or is closing. The same request may succeed later.
class Unavailable : public Error {
 public:
  using Error::Error;
};

/// The cache would outgrow its byte limit or the machine.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// Spilled entries cannot be written or read back.
class DiskError : public Error {
 public:
  using Error::Error;
};

/// The caller's stop token fired.
class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled") {}
};

}  // namespace kvsift

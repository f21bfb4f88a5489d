#include "kvsift/cancel.h"

#include <utility>

#include "kvsift/error.h"

namespace kvsift {
namespace {

/// Asking may take a system call.
constexpr std::chrono::milliseconds kBetweenQuestions(10);

thread_local CancelScope* innermost_scope = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> is_unwanted)
    : is_unwanted_(std::move(is_unwanted)), outer_(std::exchange(innermost_scope, this)) {}

CancelScope::~CancelScope() { innermost_scope = outer_; }

void CancelScope::Check() {
  CancelScope* scope = innermost_scope;
  if (scope == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < scope->next_question_) return;
  if (scope->is_unwanted_()) throw Cancelled();
  scope->next_question_ = now + kBetweenQuestions;
}

}  // namespace kvsift

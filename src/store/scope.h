#pragma once
#include <span>
#include <string>

#include "runtime/transcript.h"
#include "session/plan.h"

namespace kvsift {

/// The prompts that may share caches: one owner's, under one arithmetic, one compression and one way of pinning.
struct Scope {
  static constexpr size_t kOwnerDigits = 8;
  static constexpr size_t kDigits = 40;

  Scope(const Plan& plan, const std::string& owner, std::string pinning);
  static std::string OwnerId(const std::string& owner);

  /// The form in which prompts are compared with its caches.
  Transcript Spell(const Vocabulary& vocabulary, std::span<const Token> tokens, const ImageParts& images) const;

  std::string id;  // It starts with the OwnerId.
  std::string pins;
  /// A full cache serves only the very tokens that made it. One that has evicted is not exact and could not read a
  /// reply again, so it serves any tokens with the same text.
  bool is_by_tokens;
  bool is_approximate;  // Its full caches have entries that were never verified.
};

/// A new conversation's mark. All that is stored for it and for its edits has that, so that it can be erased.
std::string NewThread();

}  // namespace kvsift

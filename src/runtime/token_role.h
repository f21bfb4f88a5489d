#pragma once
#include <cstdint>

namespace kvsift {

/// ggml's arithmetic depends on the size of a batch. kvsift's depends on this instead, so a pass has tokens of one
/// role.
enum class TokenRole : uint8_t {
  kPrompt,
  kDraft,  // This and the next are generated, and count as one role.
  kReply,
};

}  // namespace kvsift

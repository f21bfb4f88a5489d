// The methods that the rest of kvsift chooses or suggests. It knows no other by name.
#pragma once
#include <array>
#include <string_view>

namespace kvsift {

inline constexpr std::string_view kDefaultMethod = "exact";
inline constexpr std::string_view kWholeMethod = "none";

/// For an endless text. Of those that evict, it measures best without seeing the question.
inline constexpr std::string_view kEvictingMethod = "kvzip";

/// What `tune` tries unless it is told otherwise.
inline constexpr std::array<std::string_view, 5> kMethodsToTune = {
    kEvictingMethod, "adakv(expectedattention(epsilon=0.01))", "adakv(compactor)", "adakv(keydiff)", "knorm"};

/// For a text past the context: with a question, and with none.
inline constexpr std::string_view kSkimmingMethod = "skim";
inline constexpr std::string_view kExtendingMethod = "finch";
inline constexpr std::string_view kAdviceWithoutRope =
    "Use streamingllm(positions=original), finch(rerotate_keys=false) or another method.";

}  // namespace kvsift

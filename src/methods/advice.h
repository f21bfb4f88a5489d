// The methods that the rest of kvsift chooses or suggests. It knows no other by name.
#pragma once
#include <array>
#include <string_view>

namespace kvsift {

/// The one that measures best without seeing the question.
inline constexpr std::string_view kDefaultMethod = "kvzip";

/// What `tune` tries unless it is told otherwise.
inline constexpr std::array<std::string_view, 5> kMethodsToTune = {
    kDefaultMethod, "adakv(expectedattention(epsilon=0.01))", "adakv(compactor)", "adakv(keydiff)", "knorm"};

inline constexpr std::string_view kAdviceForLongTexts =
    "--method finch or 'keyrerotation(METHOD)' with a --budget reads longer texts.";
inline constexpr std::string_view kAdviceWithoutRope =
    "Use streamingllm(positions=original), finch(rerotate_keys=false) or another method.";

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace kvsift {

/// How tokens are drawn. Names and defaults are llama.cpp's.
struct Sampling {
  std::optional<size_t> max_tokens;  ///< Unset runs until the model stops or the context is full.
  float temperature = 0.8F;          ///< 0 or less takes the likeliest token.
  int32_t top_k = 40;
  float top_p = 0.95F;
  float min_p = 0.05F;
  float typical_p = 1;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int32_t repeat_last_n = 64;    ///< -1 takes the whole context.
  std::optional<uint32_t> seed;  ///< Unset takes a random one.
  bool ignore_eos = false;
  std::string grammar;                                ///< GBNF that the text must follow.
  std::string json_schema;                            ///< Or a JSON Schema.
  std::vector<std::pair<int32_t, float>> logit_bias;  ///< Tokens, and what is added to their logits. -infinity bans.
  /// Under `exact` and `none`, a reply that repeats earlier text is drafted from that text, and then verified.
  bool lookup = true;

  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int32_t dry_allowed_length = 2;
  int32_t dry_penalty_last_n = 64;  ///< -1 takes the whole context.
  std::vector<std::string> dry_sequence_breakers = {"\n", ":", "\"", "*"};
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;
  float top_n_sigma = -1;
  float dynatemp_range = 0;
  float dynatemp_exponent = 1;
  int32_t mirostat = 0;  ///< 1 or 2 replaces all the others but the temperature.
  float mirostat_tau = 5;
  float mirostat_eta = 0.1F;
  float adaptive_target = -1;
  float adaptive_decay = 0.9F;
  int32_t min_keep = 0;
  /// Their names in order, or one string of their letters. Unset: llama.cpp's order.
  std::optional<std::vector<std::string>> samplers = {};
  /// As llama.cpp does, passes over what no grammar can enforce in `json_schema`, rather than refuse it.
  bool loosens_schema = false;

  // Drafts are as long as pays, within these.
  size_t lookup_match = 2;                ///< The fewest tokens that a lookup must match.
  std::optional<size_t> lookup_max = {};  ///< The most tokens that it drafts.
  std::optional<size_t> draft_max = {};   ///< The same for a draft model or an MTP head.

  /// Throws InputError for a value out of range.
  void Validate() const;
};

}  // namespace kvsift

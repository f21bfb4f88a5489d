#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kvsift {

/// A copy of one KV head, with its entries from the oldest to the newest. What the scorer did not ask for is empty.
struct HeadData {
  size_t layer = 0;
  size_t head = 0;
  size_t tokens_seen = 0;
  size_t key_size = 0;
  size_t value_size = 0;
  size_t group = 0;                ///< Query heads that share this one.
  std::vector<int32_t> tokens;     ///< Each entry's index in the sequence.
  std::vector<int32_t> positions;  ///< The position that its key is rotated to.
  std::vector<float> keys;         ///< [entry][key_size], after RoPE.
  std::vector<float> values;       ///< [entry][value_size].
  std::vector<float> queries;      ///< [token][group][key_size], after RoPE, of at most `window` newest tokens.
  std::vector<float> attention;    ///< Those queries' mean weight on each entry.
  std::vector<float> mass;         ///< The weight on each entry, summed over all tokens and averaged over the group.
  std::map<std::string, double> parameters;

  size_t size() const { return tokens.size(); }
};

/// A method of your own. Like knorm, it rounds the count that a ratio keeps upwards.
struct CustomScorer {
  std::string name;  ///< Letters, digits and underscores. As with any method, letter case and underscores are ignored.
  std::string summary = {};
  /// One score per entry. Higher means keep, and NaN is lowest. Several threads call it at once, never for an empty
  /// head, and it must not use the model. If it throws, the cut is not made and the exception reaches the caller.
  std::function<std::vector<float>(HeadData head)> score;
  bool reads_keys = false;
  bool reads_values = false;
  bool reads_queries = false;
  bool reads_attention = false;
  bool reads_mass = false;
  std::map<std::string, double> parameters = {};  ///< Numbers that an expression may set, with their defaults.

  // These are parameters too.
  size_t window = 32;                    ///< Newest tokens whose queries are kept.
  size_t sinks = 0;                      ///< First tokens that always stay.
  size_t recent = 0;                     ///< Newest tokens that always stay.
  std::vector<size_t> skip_layers = {};  ///< Layers that a ratio leaves whole.
};

/// Lets every expression in this process name the scorer, with any size or wrapper. It replaces an earlier one of that
/// name for later sessions. Throws InputError for a bad name, or a built-in method's. Any thread may call it.
void RegisterScorer(const CustomScorer& scorer);

}  // namespace kvsift

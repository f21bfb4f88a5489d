#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// Builds GBNF, for llama.cpp's grammar sampler, out of JSON Schemas. Every text that it allows is valid by its schema.
/// Properties come in the schema's order, and none is invented beside those that it lists.
class SchemaGrammar {
 public:
  /// Returns the name of a rule for the schema. Throws InputError, which names a keyword that cannot be enforced.
  std::string Add(std::string_view schema);
  /// The whole grammar. `root` may use the rule `ws`, for optional white space.
  std::string Finish(const std::string& root) const;

  static std::string Literal(std::string_view text);

 private:
  class Converter;

  std::vector<std::string> rules_;
};

}  // namespace kvsift

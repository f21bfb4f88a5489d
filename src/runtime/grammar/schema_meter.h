#pragma once
#include <set>
#include <string>

#include "base/json.h"

namespace kvsift {

/// Counts what llama.cpp's converter would do with a request's schemas, before it starts: it cannot be stopped, and
/// some small schemas would keep it for years.
class SchemaMeter {
 public:
  /// Throws InputError once the schemas so far come to over about a second.
  void Add(const Json& schema);
  /// The same, before a part of one is copied.
  void AddCopies(const Json& part, size_t copies);

 private:
  void Spend(size_t microseconds);
  const Json* TargetOf(const Json& schema);
  /// `inlines`: it lies in an allOf, whose references the converter writes out.
  void Visit(const Json& schema, size_t name_length, size_t depth, bool inlines);
  void VisitParts(const Json& schema, size_t name_length, size_t depth);
  /// As the converter does to find a value's types: along every path through references and alternatives.
  void FollowChoices(const Json& schema, size_t depth);

  const Json* root_ = nullptr;
  std::set<std::string> converted_;  // References, as they are spelt.
  std::set<const Json*> on_path_;
  size_t spent_ = 0;
};

}  // namespace kvsift

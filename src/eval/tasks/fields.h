#pragma once
#include <map>
#include <string>
#include <vector>

#include "base/json.h"

namespace kvsift {

/// One row of a data set. Its names may be in any letter case, and null counts as absent. All throw InputError.
class Fields {
 public:
  using Names = std::initializer_list<const char*>;

  explicit Fields(Json json);

  /// The first of `names` that is there.
  const std::pair<const std::string, Json>* Find(Names names) const;
  std::string Text(Names names, const std::string& fallback = "") const;
  std::vector<std::string> Texts(Names names) const;

 private:
  std::map<std::string, Json> values_;
};

}  // namespace kvsift

#pragma once
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/api.h"

namespace kvsift::server {

inline constexpr int64_t kLargestInt = std::numeric_limits<int32_t>::max();

Json ParseBody(const Call& call);

/// The members of one object in a request. A null counts as absent. Everything throws InputError, naming the field.
class Fields {
 public:
  /// `path` leads to the object, as in "messages[2]"; it is empty for the body.
  Fields(const Json& object, Leniency& leniency, std::string path = "");

  std::string PathOf(const std::string& name) const { return path_.empty() ? name : path_ + '.' + name; }

  const Json* Find(const std::string& name);
  const Json& Required(const std::string& name);
  std::optional<std::string> Text(const std::string& name);
  std::string RequiredText(const std::string& name);
  /// A string as it is, and any other value as JSON.
  std::optional<std::string> Spelt(const std::string& name);
  std::optional<bool> Flag(const std::string& name);
  std::optional<double> Number(const std::string& name);
  std::optional<int64_t> Integer(const std::string& name, int64_t least, int64_t most);
  std::optional<size_t> Count(const std::string& name);
  /// A string or a list of them. Empty if it is absent.
  std::vector<std::string> Texts(const std::string& name);
  std::optional<Fields> Object(const std::string& name);
  Fields RequiredObject(const std::string& name) { return {Required(name), *leniency_, PathOf(name)}; }
  /// A list of objects. Empty if it is absent.
  std::vector<Fields> Objects(const std::string& name);

  /// For a field that cannot change the answer.
  void Allow(std::initializer_list<const char*> names);
  /// For a field that is supported only with the value that turns its feature off.
  void AllowOnly(const std::string& name, const Json& neutral);
  /// The same, where any other value may be ignored.
  void AllowNeutral(const std::string& name, const Json& neutral);
  /// Ignores the field, unless the server is strict.
  void Unknown(const std::string& name) const;
  /// Does that for each field that nothing has asked for.
  void Finish() const;

  [[noreturn]] void Fail(const std::string& name, const std::string& fault) const;

 private:
  const Json* object_;
  Leniency* leniency_;
  std::string path_;
  std::set<std::string> asked_;
};

/// Throws InputError unless it is a whole number that a token id can be.
Token TokenOf(const Json& json, const std::string& name);

}  // namespace kvsift::server

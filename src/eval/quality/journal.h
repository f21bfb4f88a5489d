#pragma once
#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "base/files.h"
#include "eval/quality/trial.h"

namespace kvsift {

/// The trials done so far. In a folder, each shard appends its own to a file of JSON lines, and reads all the files.
class Journal {
 public:
  /// Whether the "model" in a file's conditions is this one.
  using IsModel = std::function<bool(const std::string&)>;

  /// `conditions` is a JSON object of all that a trial depends on beside its sample and its set-up. With no `folder`,
  /// nothing is stored. Throws InputError if the folder has trials under other conditions, or this shard is running.
  Journal(std::string folder, const std::string& conditions, size_t shard, size_t shards, IsModel is_model);

  /// Null if it is not done.
  const Trial* Find(const std::string& sample, const EvalSetup& setup) const;
  void Add(const Trial& trial);
  /// Takes in what other shards have done meanwhile.
  void Refresh();

 private:
  /// Returns the length of the file's whole lines.
  size_t Load(const std::string& path);
  void Append(const std::string& line);
  void Remember(const Trial& trial);

  std::string folder_;
  std::string conditions_;
  IsModel is_model_;
  std::string path_;
  File file_;
  std::map<std::tuple<std::string, std::string, std::string>, Trial> trials_;
};

}  // namespace kvsift

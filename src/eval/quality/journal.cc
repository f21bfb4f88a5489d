#include "eval/quality/journal.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>

#include "base/json.h"
#include "base/strings.h"
#include "platform/folders.h"
#include "platform/posix.h"

namespace kvsift {
namespace {

constexpr std::string_view kFormat = "kvsift-trials";
constexpr int kVersion = 1;

Json ToJson(const Trial& trial) {
  Json outcomes = Json::array();
  for (const Outcome& outcome : trial.outcomes) {
    outcomes.push_back(
        {{"task", outcome.task}, {"metric", outcome.metric}, {"value", outcome.value}, {"answer", outcome.answer}});
    if (outcome.rouge_l) outcomes.back()["rouge_l"] = *outcome.rouge_l;
  }
  const Usage& usage = trial.usage;
  Json json = {{"sample", trial.sample},          {"method", trial.setup.method}, {"size", trial.setup.size},
               {"tokens", usage.tokens},          {"bytes", usage.bytes},         {"full_bytes", usage.full_bytes},
               {"removed", usage.removed},        {"chunk", usage.chunk},         {"saw_question", usage.saw_question},
               {"truncated", trial.is_truncated}, {"outcomes", outcomes}};
  if (usage.peak_bytes > 0) json["peak_bytes"] = usage.peak_bytes;
  if (usage.drafts.drafted > 0)
    json["drafts"] = {
        {"drafted", usage.drafts.drafted}, {"accepted", usage.drafts.accepted}, {"rejected", usage.drafts.rejected}};
  return json;
}

Trial FromJson(const Json& json) {
  Trial trial{json.at("sample"),
              {json.at("method"), json.at("size")},
              {json.at("tokens"), json.at("bytes"), json.at("full_bytes"), json.at("removed"), json.at("chunk"),
               json.at("saw_question")},
              json.at("truncated")};
  trial.usage.peak_bytes = json.value("peak_bytes", size_t{0});
  if (const auto drafts = json.find("drafts"); drafts != json.end())
    trial.usage.drafts = {drafts->at("drafted"), drafts->at("accepted"), drafts->at("rejected")};
  for (const Json& outcome : json.at("outcomes")) {
    trial.outcomes.push_back({outcome.at("task"), outcome.at("metric"), outcome.at("value"), outcome.at("answer")});
    if (outcome.contains("rouge_l")) trial.outcomes.back().rouge_l = outcome.at("rouge_l").get<double>();
  }
  return trial;
}

void RequireSameConditions(const Json& header, const Json& conditions, const Journal::IsModel& is_model,
                           const std::string& path) {
  if (header.at("format").get<std::string>() != kFormat || header.at("version") != kVersion) {
    throw InputError(
        Cat(Quote(path), " is from another version of kvsift, or another kind of file. Use another --output."));
  }
  for (const auto& [name, value] : conditions.items()) {
    const Json saved = header.at("conditions").value(name, Json());
    if (name == "model" ? is_model(saved) : saved == value) continue;
    throw InputError(Cat(Quote(path), " holds results for another ", Quote(name), ". Use another --output."));
  }
}

std::string SystemFault() { return std::generic_category().message(errno); }

}  // namespace

Journal::Journal(std::string folder, const std::string& conditions, size_t shard, size_t shards, IsModel is_model)
    : folder_(std::move(folder)),
      conditions_(conditions),
      is_model_(std::move(is_model)),
      path_(Cat(folder_, "/trials-", shard, "-of-", shards, ".jsonl")) {
  if (folder_.empty()) return;
  if (const std::error_code fault = MakePrivateFolder(folder_))
    throw InputError(Cat("cannot make the folder ", Quote(folder_), ": ", fault.message(), "."));
  Refresh();
  file_.reset(std::fopen(path_.c_str(), "ae"));
  if (!file_) throw InputError(Cat("cannot write ", Quote(path_), ": ", SystemFault(), "."));
  if (!TryToLock(file_.get())) throw InputError(Cat("another run is writing ", Quote(path_), "."));
  // A kill may have left half a line.
  const size_t whole = Load(path_);
  if (!Truncate(file_.get(), whole)) throw InputError(Cat("cannot write ", Quote(path_), ": ", SystemFault(), "."));
  if (whole == 0)
    Append(DumpJson({{"format", kFormat}, {"version", kVersion}, {"conditions", Json::parse(conditions)}}));
}

size_t Journal::Load(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError(Cat("cannot read ", Quote(path), ": ", SystemFault(), "."));
  size_t whole = 0;
  bool has_header = false;
  std::string line;
  for (size_t number = 1; std::getline(file, line) && !file.eof(); ++number) {
    whole += line.size() + 1;
    if (Trim(line).empty()) continue;
    try {
      const Json json = ParseJson(line, 3);
      std::exchange(has_header, true) ? Remember(FromJson(json))
                                      : RequireSameConditions(json, Json::parse(conditions_), is_model_, path);
    } catch (const JsonPastLimit& error) {
      throw InputError(Cat(Quote(path), " line ", number, " ", error.what(), "."));
    } catch (const Json::exception&) {
      throw InputError(Cat(Quote(path), " line ", number, " is damaged. Delete it, and that trial runs again."));
    }
  }
  return has_header ? whole : 0;
}

void Journal::Refresh() {
  if (folder_.empty()) return;
  std::error_code fault;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, fault)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("trials-") && name.ends_with(".jsonl")) Load(entry.path());
  }
  if (fault) throw InputError(Cat("cannot read the folder ", Quote(folder_), ": ", fault.message(), "."));
}

void Journal::Append(const std::string& line) {
  if (std::fputs((line + "\n").c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
    throw Error(Cat("cannot write ", Quote(path_), ": ", SystemFault(), "."));
  }
}

void Journal::Remember(const Trial& trial) {
  trials_.try_emplace({trial.sample, trial.setup.method, trial.setup.size}, trial);
}

const Trial* Journal::Find(const std::string& sample, const EvalSetup& setup) const {
  const auto found = trials_.find({sample, setup.method, setup.size});
  return found == trials_.end() ? nullptr : &found->second;
}

void Journal::Add(const Trial& trial) {
  if (file_) Append(DumpJson(ToJson(trial)));
  Remember(trial);
}

}  // namespace kvsift

#include <limits>
#include <map>
#include <set>

#include "kvsift/error.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

using TokenLists = std::map<std::string, std::vector<Token>>;

[[noreturn]] void Fail(const std::string& fault) { throw InputError("--tokens: " + fault); }

TokenLists ReadTokenLists(const std::string& path) {
  const Json json = apps::Parse(ReadTextFile(path), "--tokens: the file", 2);
  if (!json.is_object()) Fail(R"(expected an object such as {"context": [1, 2, 3]}.)");
  const std::set<std::string> names = {"context", "question", "continuation", "replay_prefix"};
  TokenLists lists;
  for (const auto& [key, ids] : json.items()) {
    const std::string name = Json(key).dump();
    if (!names.contains(key))
      Fail("unknown list " + name + ". It takes context, question, continuation and replay_prefix.");
    if (!ids.is_array()) Fail(name + " must be a list of token ids.");
    std::vector<Token>& list = lists[key];
    for (const Json& id : ids) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > std::numeric_limits<Token>::max()) {
        Fail(name + " holds " + id.dump().substr(0, 40) + ", which is not a token id.");
      }
      list.push_back(id.get<Token>());
    }
  }
  if (lists["context"].empty()) Fail("\"context\" must have at least one token id.");
  return lists;
}

}  // namespace

int Trace(const Flags& flags) {
  TokenLists lists = ReadTokenLists(flags.file);
  const Model model = LoadModel(flags);
  Compression compression = flags.compression;
  if (lists.contains("replay_prefix")) compression.replay_prefix = lists["replay_prefix"];
  Session session(model, compression);
  session.ReadWithQuestion(lists["context"], lists["question"], 0, TerminalObserver("reading", false));
  Json result = {{"kept", session.kept()}, {"kept_final", nullptr}, {"logits", Json::array()}};
  session.Force(lists["continuation"], [&](std::span<const float> logits) { result["logits"].push_back(logits); });
  result["kept_final"] = session.kept();
  result["cache"] = ToJson(session.stats());
  PrintJson(result);
  NoteSummary(session.stats(), session.timings());
  return 0;
}

}  // namespace kvsift::cli

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <filesystem>

#include "kvsift/error.h"
#include "kvsift/host.h"
#include "server/request.h"

namespace kvsift::server {
namespace {

namespace fs = std::filesystem;

/// Leaves room for the ending of a file that is being written.
constexpr size_t kLongestFileName = 200;

bool IsSafeName(std::string_view name) {
  const auto is_unsafe = [](unsigned char byte) {
    return byte < ' ' || byte == 0x7F || std::string_view("/\\:*?\"<>|").find(byte) != std::string_view::npos;
  };
  const auto is_blank = [](char letter) { return letter == '.' || letter == ' '; };
  return !name.empty() && name.size() <= kLongestFileName && !is_blank(name.front()) && !is_blank(name.back()) &&
         name.find("..") == std::string_view::npos && std::ranges::none_of(name, is_unsafe);
}

/// Each API key has its own, so that none can read or replace another's files.
fs::path FolderOf(const Backend& backend, const std::string& owner) {
  if (owner.empty()) return backend.options.slot_folder;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(owner.data()), owner.size(), digest.data());
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string name = "key-";
  for (const unsigned char byte : std::span(digest).first(16)) name += {kDigits[byte >> 4], kDigits[byte & 15]};
  return fs::path(backend.options.slot_folder) / name;
}

std::string Parameter(const Call& call, const std::string& name) {
  return call.parameters.contains(name) ? call.parameters.at(name) : "";
}

Json SaveOrRestore(const Backend& backend, const Call& call, size_t slot, bool saves) {
  const Json json = ParseBody(call);
  Fields body(json, backend.leniency);
  const std::string name = body.RequiredText("filename");
  body.Allow({"model"});
  body.Finish();
  if (!IsSafeName(name)) throw InputError("Invalid filename");
  const fs::path folder = FolderOf(backend, call.owner);
  if (const std::error_code fault = saves ? MakePrivateFolder(folder) : std::error_code())
    throw Error("Unable to save slot: its folder cannot be made: " + fault.message() + ".");
  if (std::error_code fault; !saves && !fs::is_regular_file(folder / name, fault))
    throw InputError("Unable to restore slot: there is no file \"" + name + "\".");
  const auto start = std::chrono::steady_clock::now();
  const SlotFile file = saves ? backend.service.SaveSlot(slot, call.owner, folder / name)
                              : backend.service.RestoreSlot(slot, call.owner, folder / name);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return {{"id_slot", slot},
          {"filename", name},
          {saves ? "n_saved" : "n_restored", file.tokens},
          {saves ? "n_written" : "n_read", file.bytes},
          {"timings", {{saves ? "save_ms" : "restore_ms", time.count()}}}};
}

}  // namespace

Answer ListSlots(const Backend& backend, const Call& call) {
  if (!backend.options.lists_slots) return ErrorAnswer(501, "/slots is switched off by --no-slots.");
  const std::vector<SlotInfo> slots = backend.service.Slots(call.owner);
  if (!Parameter(call, "fail_on_no_slot").empty() && std::ranges::all_of(slots, &SlotInfo::is_busy)) {
    throw Unavailable("no slot available");
  }
  Json list = Json::array();
  for (const SlotInfo& slot : slots) {
    Json json = {{"id", list.size()},
                 {"n_ctx", backend.model.info().context},
                 {"speculative", backend.options.speculates},
                 {"is_processing", slot.is_busy},
                 {"kv_cache", apps::ToJson(slot.cache)}};
    if (slot.task > 0) {
      const std::optional<size_t> most = slot.sampling.max_tokens;
      json["id_task"] = slot.task;
      json["n_prompt_tokens"] = slot.prompt_tokens;
      json["n_prompt_tokens_cache"] = slot.cached_tokens;
      json["n_prompt_tokens_processed"] = slot.read_tokens;
      json["params"] = SettingsOf({.request = {.sampling = slot.sampling}});
      json["next_token"] = Json::array({{{"has_next_token", slot.is_busy},
                                         {"has_new_line", slot.has_new_line},
                                         {"n_remain", most ? static_cast<int64_t>(*most - slot.generated) : -1},
                                         {"n_decoded", slot.generated}}});
    }
    list.push_back(std::move(json));
  }
  return {apps::Dump(list)};
}

Answer ActOnSlot(const Backend& backend, const Call& call) {
  if (backend.options.slot_folder.empty()) return ErrorAnswer(501, "Start the server with --slot-save-path for this.");
  const std::string id = Parameter(call, "id");
  size_t slot = 0;
  const auto [end, fault] = std::from_chars(id.data(), id.data() + id.size(), slot);
  if (fault != std::errc() || *end != '\0') throw InputError("Invalid slot ID");
  const std::string action = Parameter(call, "action");
  if (action == "erase")
    return {apps::Dump({{"id_slot", slot}, {"n_erased", backend.service.EraseSlot(slot, call.owner)}})};
  if (action != "save" && action != "restore") throw InputError("Invalid action");
  return {apps::Dump(SaveOrRestore(backend, call, slot, action == "save"))};
}

}  // namespace kvsift::server

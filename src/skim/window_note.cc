#include "skim/window_note.h"

#include <algorithm>

namespace kvsift {
namespace {

constexpr size_t kDepth = 4;

}  // namespace

WindowNote WindowNote::Parse(const std::string& note, const IndexedShape& shape) try {
  const Json json = ParseJson(note, kDepth);
  WindowNote found{.ends = json.at("ends"), .usual = json.at("usual")};
  for (const Json& pair : json.at("heads")) {
    const RetrievalHead& head = found.heads.emplace_back(pair.at(0), pair.at(1));
    if (head.kv_head >= shape.ids.size() || head.member >= shape.layers[shape.ids[head.kv_head].layer].group) return {};
  }
  const bool is_sound = found.ends.size() == found.usual.size() &&
                        std::ranges::all_of(found.usual, [](float share) { return share >= 0; });
  return is_sound ? found : WindowNote();
} catch (const Json::exception&) {
  return {};
} catch (const JsonPastLimit&) {
  return {};
}

std::string WindowNote::Text(const Layout& files) const {
  Json json = ParseJson(LayoutNote(files), kDepth);
  json.update({{"ends", ends}, {"usual", usual}, {"heads", Json::array()}});
  for (const RetrievalHead& head : heads) json["heads"].push_back(Json::array({head.kv_head, head.member}));
  return DumpJson(json);
}

}  // namespace kvsift

// KeptMap::Html and DrawCacheFile.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/cache_file.h"
#include "platform/atomic_file.h"
#include "session/text_stream.h"

namespace kvsift {
namespace {

constexpr size_t kShades = 10;

constexpr std::string_view kStart = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>What the cache kept</title>
<style>
body { font: 15px/1.6 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; color: #111; background: #fff }
main { display: flex; flex-wrap: wrap; gap: 0 3em }
section:first-child { flex: 1 1 30em; min-width: 0 }
#text { white-space: pre-wrap; overflow-wrap: anywhere }
table { border-collapse: collapse; font-size: 13px }
td, th { padding: 0 .7em; text-align: right; border: 1px solid #fff }
.s0 { color: #777 }
figure { display: inline-block; position: relative; margin: 0 4px 4px 0; line-height: 0; zoom: 1.5 }
figure div { position: absolute; inset: 0; display: grid; grid-auto-rows: 1fr }
)";

/// Only a token that no head kept gets shade 0.
size_t Shade(size_t part, size_t whole) { return whole == 0 ? 0 : DivideUp(part * kShades, whole); }

std::string Style() {
  std::string style;
  for (size_t shade = 1; shade <= kShades; ++shade) {
    style += Cat(".s", shade, " { background: hsl(205 90% ", 100 - 4 * shade, "%) }\n");
  }
  for (size_t shade = 0; shade <= kShades; ++shade)
    style += Cat(".v", shade, " { background: rgb(0 0 0 / ", 9 * (kShades - shade), "%) }\n");
  return style + "</style>\n";
}

struct Keepers {
  std::vector<size_t> by_token;
  size_t heads = 0;
};

Keepers CountKeepers(const KeptMap& info) {
  Keepers keepers{std::vector<size_t>(info.pieces.size())};
  for (const auto& layer : info.kept) {
    keepers.heads += layer.size();
    for (const auto& head : layer) {
      for (const uint32_t source : head) ++keepers.by_token.at(source);
    }
  }
  return keepers;
}

/// A veil lies over each patch, the thicker the fewer heads kept it. Tokens that form no grid share one.
std::string ShadedTile(const KeptTile& tile, const Keepers& keepers) {
  const size_t merged = tile.columns == 0 ? tile.tokens : 1;
  std::string cells;
  for (size_t first = tile.first_token; first < tile.first_token + tile.tokens; first += merged) {
    size_t sum = 0;
    for (size_t token = first; token < first + merged; ++token) sum += keepers.by_token.at(token);
    cells += Cat("<i class=v", Shade(sum, merged * keepers.heads), " title='", sum / merged, " of ", keepers.heads,
                 " heads'></i>");
  }
  return Cat("<figure><img alt='' src='data:image/bmp;base64,", Base64(*tile.bmp),
             "'><div style='grid-template-columns: repeat(", std::max<size_t>(tile.columns, 1), ", 1fr)'>", cells,
             "</div></figure>");
}

std::string ShadedImages(const KeptMap& info, const Keepers& keepers) {
  if (info.tiles.empty()) return "";
  std::string figures;
  for (const KeptTile& tile : info.tiles) figures += ShadedTile(tile, keepers);
  return "<h2>The images</h2>\n<p>Each tile as the model saw it. The fewer heads kept a patch, the darker it "
         "is.</p>\n<div id=images>" +
         figures + "</div>\n";
}

std::string ShadedText(const KeptMap& info, const std::vector<size_t>& keepers, size_t heads) {
  const std::string title_end = Cat(" of ", heads, " heads'>");
  std::string spans;
  TextStream stream;
  size_t shown = 0;
  for (size_t token = 0; token < keepers.size(); ++token) {
    stream.Add(info.pieces[token]);
    const bool is_last = token + 1 == keepers.size();
    if (is_last) stream.Finish();
    if ((!is_last && keepers[token + 1] == keepers[token]) || stream.text().size() == shown) continue;
    spans += "<span class=s" + std::to_string(Shade(keepers[token], heads)) + " title='" +
             std::to_string(keepers[token]) + title_end + EscapeLines(stream.text().substr(shown)) + "</span>";
    shown = stream.text().size();
  }
  return spans;
}

std::string HeadMap(const KeptMap& info) {
  std::string rows = "<tr><th>Layer";
  size_t widest = 0;
  for (const auto& layer : info.kept) widest = std::max(widest, layer.size());
  for (size_t head = 0; head < widest; ++head) rows += Cat("<th>Head ", head);
  for (size_t layer = 0; layer < info.kept.size(); ++layer) {
    rows += Cat("\n<tr><th>", layer);
    for (const auto& head : info.kept[layer]) {
      rows += Cat("<td class=s", Shade(head.size(), info.pieces.size()), '>', head.size());
    }
  }
  return rows;
}

}  // namespace

std::string KeptMap::Html() const {
  const Keepers keepers = CountKeepers(*this);
  return Cat(kStart, Style(), "<h1>What the cache kept</h1>\n<p>", EscapeMarkup(stats.method), " on ",
             EscapeMarkup(model_name), ": ", static_cast<size_t>(stats.entries_mean), " of ", stats.tokens_seen,
             " tokens per head, in ", FormatBytes(stats.bytes), " where the full cache takes ",
             FormatBytes(stats.full_bytes), ".</p>\n<main><section>", ShadedImages(*this, keepers),
             "<h2>The text</h2>\n",
             "<p>Kept by <span class=s0>no head</span>, <span class=s1>a few</span>, <span class=s5>half</span>, ",
             "<span class=s10>nearly all</span>. Point at a word for its count.</p>\n<div id=text>",
             ShadedText(*this, keepers.by_token, keepers.heads),
             "</div></section>\n<section><h2>Entries in each head</h2>\n<table id=heads>", HeadMap(*this),
             "</table></section></main>\n</html>\n");
}

void DrawCacheFile(const CacheFileInfo& info, const std::string& page_path) {
  AtomicFile(page_path).Commit(info.Html());
}

}  // namespace kvsift

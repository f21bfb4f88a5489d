#include <algorithm>

#include "base/strings.h"
#include "documents/passages.h"

namespace kvsift {
namespace {

constexpr std::string_view kPageStart = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>Answers and their sources</title>
<style>
body { font: 15px/1.6 system-ui, sans-serif; max-width: 55em; margin: 2em auto; padding: 0 1em; color: #111; background: #fff }
p, h2, li { white-space: pre-wrap; overflow-wrap: anywhere }
section { border-top: 1px solid #ccc }
mark { background: #ffe88a; scroll-margin: 30vh }
mark:target { outline: 2px solid #b45309 }
</style>
)";

/// Each passage that is cited gets one number, by its file, line and text.
using Anchors = std::map<std::tuple<std::string, size_t, std::string>, size_t>;

std::string AnswerMarkup(const CitedAnswer& answer, Anchors& anchors) {
  std::string markup = Cat("<h2>", EscapeLines(answer.question), "</h2>\n<p>", EscapeLines(answer.text), "</p>\n<ol>");
  for (const Source& source : answer.sources) {
    const size_t anchor = anchors.try_emplace({source.file, source.line, source.text}, anchors.size()).first->second;
    markup += Cat("<li><a href=\"#s", anchor, "\">", EscapeMarkup(OneLine(source.file)), ", ",
                  EscapeMarkup(source.Place()), "</a>: ", EscapeMarkup(source.text), "</li>");
  }
  return markup + "</ol>\n";
}

std::string FileMarkup(const PlacedFile& file, std::string_view text, const Anchors& anchors) {
  std::string markup = Cat("<section><h2>", EscapeMarkup(OneLine(file.name)), "</h2>\n<p>");
  size_t line = file.first_line;
  size_t done = 0;
  for (const auto [begin, end, is_row] : PassagesOf(text, file.name)) {
    const std::string_view gap = text.substr(done, begin - done);
    const std::string passage(text.substr(begin, end - begin));
    const auto anchor = anchors.find({file.name, line += std::ranges::count(gap, '\n'), passage});
    markup += EscapeLines(gap);
    markup += anchor == anchors.end() ? EscapeLines(passage)
                                      : Cat("<mark id=\"s", anchor->second, "\">", EscapeLines(passage), "</mark>");
    line += std::ranges::count(passage, '\n');
    done = end;
  }
  return markup + "</p></section>\n";
}

}  // namespace

std::string SourcesPage(const Layout& layout, const PieceOf& piece_of, std::span<const CitedAnswer> answers) {
  std::string page(kPageStart);
  Anchors anchors;
  for (const CitedAnswer& answer : answers) page += AnswerMarkup(answer, anchors);
  for (const PlacedFile& file : layout) {
    std::string bytes;
    for (size_t token = file.begin; token < file.end; ++token) bytes += piece_of(token);
    page += FileMarkup(file, file.TextIn(bytes), anchors);
  }
  return page + "</html>\n";
}

}  // namespace kvsift

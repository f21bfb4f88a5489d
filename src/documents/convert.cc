#include "documents/convert.h"

#include <cstring>
#include <filesystem>
#include <map>

#include "base/files.h"
#include "base/strings.h"
#include "documents/converter.h"
#include "documents/pdf/pdf.h"
#include "documents/zip_parts.h"
#include "kvsift/error.h"
#include "kvsift/files.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

/// Of Office's old formats, and of the wrapping of an encrypted DOCX.
constexpr std::string_view kCompoundFile = "\xD0\xCF\x11\xE0";

/// As pandoc names it, or "" for plain text.
std::string FormatOf(const std::string& name) {
  static const std::map<std::string, std::string> formats = {{".pdf", "pdf"},   {".docx", "docx"}, {".odt", "odt"},
                                                             {".epub", "epub"}, {".html", "html"}, {".htm", "html"},
                                                             {".xhtml", "html"}};
  const auto found = formats.find(Lowercase(std::filesystem::path(name).extension().string()));
  return found == formats.end() ? "" : found->second;
}

/// pandoc drops these elements with their text, so they are given the names of others.
std::string WithPlainElements(std::string html) {
  for (const auto& [dropped, kept] : {std::pair("textarea", "div"), std::pair("svg", "span")}) {
    const std::string_view name = dropped;
    const std::string lower = Lowercase(html);
    std::string renamed;
    size_t done = 0;
    for (size_t at = 0; (at = lower.find('<', at)) != std::string::npos;) {
      at += lower[at + 1] == '/' ? 2 : 1;
      if (lower.compare(at, name.size(), name) != 0 || std::strchr(" \t\r\n/>", lower[at + name.size()]) == nullptr)
        continue;
      renamed.append(html, done, at - done).append(kept);
      done = at + name.size();
    }
    html = std::move(renamed.append(html, done));
  }
  return html;
}

void WarnOfEmbedded(const std::string& html, const std::string& shown, TextFile& file) {
  const std::string lower = Lowercase(html);
  const auto has = [&](const char* tag) { return lower.find(tag) != std::string::npos; };
  if (has("<img"))
    file.warnings.push_back(Cat(shown, " has pictures. To read any text in them, run them through OCR."));
  if (has("<iframe") || has("<frame") || has("<object") || has("<embed"))
    file.warnings.push_back(Cat(shown, " shows other files in frames, which are not read. Add those files."));
}

}  // namespace

bool NeedsConverter(const std::string& name) { return !FormatOf(name).empty(); }

TextFile ConvertFile(const std::string& name, std::string_view bytes, const std::stop_token& stop) {
  const std::string shown = name == "-" ? "standard input" : Quote(name);
  const std::string format = bytes.starts_with("%PDF-") ? "pdf" : FormatOf(name);
  if (bytes.starts_with(kCompoundFile))
    throw InputError(Cat(shown, " is encrypted, or in an old format of Office. Save it as DOCX, with no password."));
  if (format.empty() || bytes.empty()) return {name, DecodeText(bytes, shown)};
  if (format == "pdf") return FromPdf(name, shown, bytes, stop);
  const bool is_html = format == "html";
  // pandoc would take any other encoding for Latin-1.
  const std::string markup = is_html ? WithPlainElements(DecodeText(bytes, shown)) : "";
  // With native_divs, it reads only the <main> of a page that has one.
  const std::string reader = is_html || format == "epub" ? format + "-native_divs" : format;
  const Converter pandoc{"pandoc 2.15 or later", shown, is_html ? markup : bytes, stop};
  const ChildResult plain =
      pandoc.Run({"pandoc", "--sandbox", "--quiet", "--standalone", "--wrap=none", "--from", reader, "--to", "plain"});
  TextFile file{name, plain.output};
  is_html ? WarnOfEmbedded(markup, shown, file) : AddZipParts(format, shown, bytes, file);
  // It writes a picture that has no caption as [].
  if (file.text.find_first_not_of(Cat(kWhiteSpace, "[]")) == std::string::npos)
    throw InputError(Cat(shown, " has no text. If it shows pictures of some, run them through OCR."));
  file.text = DecodeText(file.text, shown);
  return file;
}

}  // namespace kvsift

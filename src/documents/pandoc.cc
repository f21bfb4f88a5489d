#include "documents/pandoc.h"

#include <cstring>

#include "base/decode.h"
#include "base/strings.h"
#include "documents/converter.h"
#include "documents/office/mend.h"
#include "documents/office/zip_parts.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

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

/// pandoc takes each byte that RTF spells as \'e9 for Western, whatever the file's code page.
void CheckRtf(std::string_view rtf, const std::string& shown, TextFile& file) {
  const auto has = [&](std::string_view word) { return rtf.find(word) != std::string_view::npos; };
  const bool is_western = !has("\\ansicpg") || has("\\ansicpg1252");
  for (size_t at = 0; !is_western && (at = rtf.find("\\'", at + 1)) != std::string_view::npos;) {
    // One that follows its Unicode number is skipped.
    const size_t word = rtf.find_last_not_of("-0123456789 ", at - 1);
    if (word != std::string_view::npos && rtf.substr(0, word + 1).ends_with("\\u")) continue;
    throw InputError(Cat(shown, " is RTF in a code page that pandoc cannot read. Save it as DOCX."));
  }
  if (has("{\\header") || has("{\\footer") || has("\\shptxt") || has("\\pict"))
    file.warnings.push_back(
        Cat(shown, " has headers, footers, text boxes or pictures, which may not be read. Save it as DOCX."));
}

/// Gives each sheet or slide a heading and a name, in place of its mark.
void SplitIntoPages(bool is_workbook, TextFile& file) {
  const std::string marked = std::exchange(file.text, "");
  for (size_t at = marked.find(kPageMark); at != std::string::npos;) {
    const size_t begin = at + kPageMark.size();
    at = marked.find(Cat('\n', kPageMark), begin);
    const std::string_view page = std::string_view(marked).substr(begin, at - begin);
    at += at != std::string::npos ? 1 : 0;
    const std::string_view title = page.substr(0, page.find('\n'));
    const std::string name = is_workbook ? std::string(title) : std::to_string(file.page_starts.size() + 1);
    file.page_starts.push_back(file.text.size());
    file.page_names.push_back((is_workbook ? "sheet " : "slide ") + name);
    const std::string_view body = Trim(page.substr(title.size()));
    if (!body.empty()) file.text += Cat(is_workbook ? "Sheet " : "Slide ", name, ":\n\n", body, "\n\n");
  }
}

std::vector<int> VersionOf(const std::string& text) {
  std::vector<int> numbers;
  std::istringstream parts(text);
  for (int number = 0; parts >> number && numbers.size() < 4; parts.ignore()) numbers.push_back(number);
  return numbers;
}

std::string PlainText(const Converter& pandoc, const std::string& reader, bool has_pages,
                      const std::string& least) try {
  // A row of a table is then one line, with its empty cells and no padding. Other formats may have cells that are too
  // rich for that.
  const char* writer = has_pages ? "plain-simple_tables-multiline_tables-grid_tables+pipe_tables" : "plain";
  return pandoc
      .Run({"pandoc", "--sandbox", "--quiet", "--standalone", "--wrap=none", has_pages ? "--columns=1" : "--columns=72",
            "--from", reader, "--to", writer})
      .output;
} catch (const InputError&) {
  std::istringstream words(
      Converter{pandoc.package, pandoc.shown, "", pandoc.stop}.Run({"pandoc", "--version"}).output);
  std::string version;
  words >> version >> version;
  if (VersionOf(version) >= VersionOf(least)) throw;
  throw InputError(Cat(pandoc.shown, " needs ", pandoc.package, ", and the PATH has ", OneLine(version),
                       ". Install a newer one, from pandoc.org or conda-forge."));
}

}  // namespace

TextFile FromPandoc(const std::string& name, const std::string& shown, const std::string& format,
                    std::string_view bytes, const std::stop_token& stop) {
  const bool has_pages = format == "xlsx" || format == "pptx";
  TextFile file{name, ""};
  std::string mended;
  if (has_pages) {
    ZipFile zip(bytes, shown);
    format == "xlsx" ? MendWorkbook(zip) : MendSlides(zip);
    mended = zip.Finish();
  } else if (format == "html") {
    WarnOfEmbedded(mended = WithPlainElements(std::string(bytes)), shown, file);
  } else if (format == "rtf") {
    CheckRtf(bytes, shown, file);
  }
  // With native_divs, it reads only the <main> of a page that has one.
  const std::string reader = format == "html" || format == "epub" ? format + "-native_divs" : format;
  const std::string least = has_pages ? "3.8.3" : "2.15";
  const std::string package = Cat("pandoc ", least, " or later");
  file.text = PlainText({package, shown, mended.empty() ? bytes : mended, stop}, reader, has_pages, least);
  if (!Trim(file.text).empty()) file.text = DecodeText(file.text, shown);
  if (has_pages) SplitIntoPages(format == "xlsx", file);
  if (format != "html" && format != "rtf") AddZipParts(format, shown, bytes, file);
  // It writes a picture that has no caption as [].
  if (file.text.find_first_not_of(Cat(kWhiteSpace, "[]")) == std::string::npos)
    throw InputError(Cat(shown, " has no text. If it shows pictures of some, run them through OCR."));
  RequireUtf8(file.text, shown);
  return file;
}

}  // namespace kvsift

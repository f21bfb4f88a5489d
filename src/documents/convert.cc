#include "documents/convert.h"

#include <filesystem>
#include <map>

#include "base/child.h"
#include "base/files.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/files.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

constexpr std::chrono::seconds kConverterTime(120);
constexpr ChildLimits kConverterLimits{kConverterTime, kMaxTextBytes, size_t{4} << 30};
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

/// `shown` is the file's name in errors.
std::string RunConverter(std::vector<std::string> command, std::string_view package, const std::string& shown,
                         std::string_view bytes, const std::stop_token& stop) {
  const std::string program = command[0];
  const std::optional<std::string> path = FindProgram(program);
  if (!path) throw InputError(Cat(shown, " needs ", program, ", which is not on the PATH. Install ", package, "."));
  command[0] = *path;
  ChildResult result = RunChild(std::move(command), bytes, kConverterLimits, stop);
  if (result.end == ChildResult::End::kSucceeded) return std::move(result.output);
  if (result.end == ChildResult::End::kTookTooLong)
    throw InputError(
        Cat(shown, " took ", program, " more than ", kConverterTime.count(), " s. Split it, or save it as text."));
  if (result.end == ChildResult::End::kWroteTooMuch)
    throw InputError(Cat(shown, " has more text than the limit of ", FormatBytes(kMaxTextBytes), ". Split it."));
  if (result.errors.find("Incorrect password") != std::string::npos)
    throw InputError(Cat(shown, " is encrypted. Save a copy that has no password."));
  throw InputError(Cat(shown, " is damaged, encrypted or misnamed (", program, ": ", LastLine(result.errors),
                       "). Save it anew, with no password."));
}

TextFile FromPdf(const std::string& name, const std::string& shown, std::string_view bytes,
                 const std::stop_token& stop) {
  const std::string pages =
      RunConverter({"pdftotext", "-enc", "UTF-8", "-", "-"}, "poppler (poppler-utils in Debian)", shown, bytes, stop);
  if (Trim(pages).empty())
    throw InputError(Cat(shown, " has no text, and may be a scan. Run it through OCR first, such as ocrmypdf."));
  TextFile file{name, ""};
  std::istringstream stream(pages);
  for (std::string page; std::getline(stream, page, '\f');) {
    file.page_starts.push_back(file.text.size());
    // A font may give its glyphs no characters.
    std::erase(page, '\0');
    if (!Trim(page).empty()) file.text += DecodeText(Trim(page), shown) + "\n\n";
  }
  return file;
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
  // pandoc would take any other encoding for Latin-1.
  const std::string markup = format == "html" ? DecodeText(bytes, shown) : "";
  const std::string text =
      RunConverter({"pandoc", "--sandbox", "--quiet", "--standalone", "--wrap=none", "--from", format, "--to", "plain"},
                   "pandoc 2.15 or later", shown, format == "html" ? markup : bytes, stop);
  // It writes a picture that has no caption as [].
  if (text.find_first_not_of(Cat(kWhiteSpace, "[]")) == std::string::npos)
    throw InputError(Cat(shown, " has no text. If it shows pictures of some, run them through OCR."));
  return {name, DecodeText(text, shown)};
}

}  // namespace kvsift

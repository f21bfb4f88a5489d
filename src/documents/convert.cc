#include "documents/convert.h"

#include <filesystem>
#include <map>

#include "base/decode.h"
#include "base/strings.h"
#include "documents/pandoc.h"
#include "documents/pdf/pdf.h"
#include "kvsift/error.h"
#include "kvsift/files.h"
#include "kvsift/text.h"

namespace kvsift {
namespace {

/// Of Office's old formats, and of the wrapping of an encrypted DOCX.
constexpr std::string_view kCompoundFile = "\xD0\xCF\x11\xE0";

std::string ByExtension(const std::map<std::string, std::string>& table, const std::string& name) {
  const auto found = table.find(Lowercase(std::filesystem::path(name).extension().string()));
  return found == table.end() ? "" : found->second;
}

/// As pandoc names it, or "" for plain text.
std::string FormatOf(const std::string& name, std::string_view start) {
  static const std::map<std::string, std::string> formats = {
      {".pdf", "pdf"},   {".docx", "docx"}, {".docm", "docx"}, {".xlsx", "xlsx"}, {".xlsm", "xlsx"},
      {".pptx", "pptx"}, {".pptm", "pptx"}, {".ppsx", "pptx"}, {".odt", "odt"},   {".rtf", "rtf"},
      {".epub", "epub"}, {".html", "html"}, {".htm", "html"},  {".xhtml", "html"}};
  if (start.starts_with("%PDF-")) return "pdf";
  return start.starts_with("{\\rtf1") ? "rtf" : ByExtension(formats, name);
}

void RefuseOtherFormats(const std::string& name, const std::string& shown, std::string_view bytes) {
  static const std::map<std::string, std::string> archives = {
      {".ods", "an OpenDocument spreadsheet, which is not read. Save it as XLSX."},
      {".odp", "an OpenDocument presentation, which is not read. Save it as PPTX."},
      {".xlsb", "a binary workbook, which is not read. Save it as XLSX."},
      {".numbers", "a spreadsheet of Numbers, which is not read. Export it as XLSX."},
      {".key", "a presentation of Keynote, which is not read. Export it as PPTX."},
      {".pages", "a document of Pages, which is not read. Export it as DOCX."},
      {".zip", "an archive. Unpack it, and give the folder."}};
  static const std::map<std::string, std::string> successors = {{".xls", "XLSX"}, {".xlsx", "XLSX"}, {".xlsm", "XLSX"},
                                                                {".ppt", "PPTX"}, {".pps", "PPTX"},  {".pptx", "PPTX"}};
  if (const std::string kind = ByExtension(archives, name); !kind.empty() && bytes.starts_with("PK\3\4"))
    throw InputError(Cat(shown, " is ", kind));
  if (!bytes.starts_with(kCompoundFile)) return;
  const std::string successor = ByExtension(successors, name);
  throw InputError(Cat(shown, " is encrypted, or in an old format of Office. Save it as ",
                       successor.empty() ? "DOCX" : successor, ", with no password."));
}

}  // namespace

bool NeedsConverter(const std::string& name, std::string_view start) { return !FormatOf(name, start).empty(); }

TextFile ConvertFile(const std::string& name, std::string_view bytes, const std::stop_token& stop,
                     const std::string& encoding) {
  RequireEncoding(encoding);
  const std::string shown = name == "-" ? "standard input" : Quote(name);
  const std::string format = FormatOf(name, bytes);
  RefuseOtherFormats(name, shown, bytes);
  if (format.empty() || bytes.empty()) return {name, DecodeText(bytes, shown, encoding)};
  if (format == "pdf") return FromPdf(name, shown, bytes, stop);
  // pandoc would take any other encoding for Latin-1.
  return FromPandoc(name, shown, format, format == "html" ? DecodeText(bytes, shown, encoding) : bytes, stop);
}

}  // namespace kvsift

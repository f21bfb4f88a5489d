#include "documents/pdf/pdf.h"

#include <iterator>
#include <map>

#include "base/decode.h"
#include "base/strings.h"
#include "documents/converter.h"
#include "documents/pdf/tables.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// A word and its box take about a hundred bytes.
constexpr size_t kMaxBoxBytes = size_t{512} << 20;
constexpr double kPointsPerInch = 72;
/// A picture below this share of its page is taken for a logo.
constexpr double kLeastPicture = 0.03;
/// A picture of the whole page, with this many bytes of text over it, has been through OCR.
constexpr double kWholePage = 0.8;
constexpr size_t kLeastRecognised = 200;

/// As "page 2" or "pages 2, 5-7".
std::string NamePages(const std::vector<size_t>& pages) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < pages.size(); first = ++last) {
    while (last + 1 < pages.size() && pages[last + 1] == pages[last] + 1) ++last;
    runs.push_back(first == last ? Cat(pages[first]) : Cat(pages[first], '-', pages[last]));
  }
  return Cat(pages.size() > 1 ? "pages " : "page ", Join(runs, ", "));
}

/// In square points, by page.
std::map<size_t, double> PictureAreas(const Converter& poppler) {
  enum Column : uint8_t { kPage = 0, kType = 2, kWidth = 3, kHeight = 4, kLeastColumns = 15 };
  std::map<size_t, double> areas;
  std::istringstream listing(poppler.Run({"pdfimages", "-list", "-"}).output);
  for (std::string line; std::getline(listing, line);) {
    std::istringstream words(line);
    const std::vector<std::string> row(std::istream_iterator<std::string>(words), {});
    if (row.size() < kLeastColumns || (row[kType] != "image" && row[kType] != "stencil")) continue;
    const auto number = [&](size_t column) { return std::strtod(row[column].c_str(), nullptr); };
    // An inline picture has no object number, so the resolutions are counted from the end.
    const double per_inch = number(row.size() - 4) * number(row.size() - 3);
    if (per_inch > 0) {
      areas[static_cast<size_t>(number(kPage))] +=
          number(kWidth) * number(kHeight) / per_inch * kPointsPerInch * kPointsPerInch;
    }
  }
  return areas;
}

/// poppler passes over what it cannot parse, and still succeeds.
std::string FirstError(const std::string& errors) {
  std::istringstream lines(errors);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("Error") != std::string::npos) return OneLine(line);
  }
  return "";
}

}  // namespace

TextFile FromPdf(const std::string& name, const std::string& shown, std::string_view bytes,
                 const std::stop_token& stop) {
  const Converter poppler{"poppler (poppler-utils in Debian)", shown, bytes, stop};
  const ChildResult plain = poppler.Run({"pdftotext", "-enc", "UTF-8", "-", "-"});
  if (plain.errors.find("Missing language pack") != std::string::npos)
    throw InputError(
        Cat(shown, " has Chinese, Japanese or Korean fonts that poppler cannot read alone. Install poppler-data."));
  if (Trim(plain.output).empty())
    throw InputError(Cat(shown, " has no text, and may be a scan. Run it through OCR first, such as ocrmypdf."));
  const std::string boxes = poppler.Run({"pdftotext", "-enc", "UTF-8", "-bbox-layout", "-", "-"}, kMaxBoxBytes).output;
  std::map<size_t, double> pictures = PictureAreas(poppler);

  TextFile file{name, ""};
  std::vector<size_t> blank;
  std::vector<size_t> illustrated;
  std::vector<size_t> by_column;
  std::string_view unread_boxes = boxes;
  std::istringstream stream(plain.output);
  for (std::string text; std::getline(stream, text, '\f');) {
    if (stop.stop_requested()) throw Cancelled();
    file.page_starts.push_back(file.text.size());
    const size_t number = file.page_starts.size();
    const PdfPage page = TakePage(unread_boxes);
    if (std::optional<std::string> by_row = TextWithTables(page)) {
      if (page.runs_leftward) {
        by_column.push_back(number);
      } else {
        text = std::move(*by_row);
      }
    }
    // A font may give its glyphs no characters.
    std::erase(text, '\0');
    const double covered = pictures[number] / std::max(page.area, 1.0);
    if (Trim(text).empty()) {
      blank.push_back(number);
      continue;
    }
    if (covered > kLeastPicture && (covered < kWholePage || text.size() < kLeastRecognised))
      illustrated.push_back(number);
    file.text += DecodeText(Trim(text), shown) + "\n\n";
  }

  const auto warn = [&](const std::vector<size_t>& pages, std::string_view what, std::string_view remedy) {
    if (!pages.empty()) file.warnings.push_back(Cat(shown, " has ", what, " on ", NamePages(pages), ". ", remedy));
  };
  warn(blank, "no text", "If that is a scan, run it through OCR, such as ocrmypdf --skip-text.");
  warn(illustrated, "pictures", "To read any text in them, run it through OCR, such as ocrmypdf --redo-ocr.");
  warn(by_column, "a table in a right-to-left script", "It is read column by column, so save it as DOCX or HTML.");
  if (const std::string error = FirstError(plain.errors); !error.empty())
    file.warnings.push_back(Cat(shown, " may be read only in part (pdftotext: ", error, "). Save it anew."));
  return file;
}

}  // namespace kvsift

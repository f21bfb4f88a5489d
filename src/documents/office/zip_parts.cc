#include "documents/office/zip_parts.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/strings.h"
#include "documents/office/zip_file.h"

namespace kvsift {
namespace {

/// Where text lies that pandoc may leave out: within such elements of such members.
struct ZipPart {
  std::string_view format;
  const char* members;
  std::string_view element;  // Its name starts so.
  std::string_view label;
};

constexpr std::array<ZipPart, 9> kZipParts = {{{"docx", "word/header*.xml", "hdr", "Header"},
                                               {"docx", "word/document*.xml", "txbxContent", "Text box"},
                                               {"docx", "word/diagrams/data*.xml", "dataModel", "Diagram"},
                                               {"docx", "word/comments.xml", "comments", "Comment"},
                                               {"docx", "word/footer*.xml", "ftr", "Footer"},
                                               {"odt", "styles.xml", "header", "Header"},
                                               {"odt", "content.xml", "annotation", "Comment"},
                                               {"odt", "content.xml", "text-box", "Text box"},
                                               {"odt", "styles.xml", "footer", "Footer"}}};

/// Collects the paragraphs of a part, with a table's row as one.
class PartWalker : public pugi::xml_tree_walker {
 public:
  explicit PartWalker(const ZipPart& part) : part_(part) {}

  bool for_each(pugi::xml_node& node) override {
    const std::string_view name = LocalName(node);
    if (depth() <= row_depth_) row_depth_ = -1;
    if (depth() <= part_depth_) part_depth_ = -1;
    if (part_depth_ < 0 && name.starts_with(part_.element)) part_depth_ = depth();
    if (part_depth_ < 0) return true;
    if (name == "tr" || name == "table-row") row_depth_ = depth();
    if (row_depth_ == depth() || (row_depth_ < 0 && (name == "p" || name == "h"))) paragraphs.emplace_back();
    if (paragraphs.empty()) return true;
    std::string& text = paragraphs.back();
    const std::string_view parent = LocalName(node.parent());
    if (name == "tc" || name == "table-cell") text += " | ";
    if (name == "p" || name == "tab" || name == "br" || name == "s" || name == "line-break") text += ' ';
    // DOCX keeps field codes and deleted text in other elements, and ODT so keeps a comment's author and date.
    if (part_.format == "docx" ? parent == "t" : parent != "creator" && parent != "date") text += node.value();
    return true;
  }

  std::vector<std::string> paragraphs;

 private:
  const ZipPart& part_;
  int part_depth_ = -1;
  int row_depth_ = -1;
};

std::string SingleSpaced(const std::string& text) {
  std::istringstream words(text);
  std::string spaced;
  for (std::string word; words >> word;) spaced += (spaced.empty() ? "" : " ") + word;
  return spaced;
}

void AddTexts(std::string_view format, ZipFile& zip, std::string& text) {
  // Some versions of pandoc read text boxes, and Word writes each twice.
  std::set<std::string> known;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) known.insert(SingleSpaced(line));
  std::string headers;
  for (const ZipPart& part : kZipParts) {
    if (part.format != format) continue;
    PartWalker walker(part);
    for (const std::string& member : zip.Matching(part.members)) zip.Xml(member).traverse(walker);
    for (const std::string& paragraph : walker.paragraphs) {
      const std::string spaced = SingleSpaced(paragraph);
      if (spaced.empty() || !known.insert(spaced).second) continue;
      part.label == "Header" ? headers += Cat("Header: ", spaced, "\n\n")
                             : text += Cat('\n', part.label, ": ", spaced, '\n');
    }
  }
  text.insert(0, headers);
}

/// The members of an EPUB that stand outside its reading order, as notes and answers may.
std::vector<std::string> AsideOfEpub(ZipFile& zip) {
  std::vector<std::string> names;
  for (const std::string& member : zip.Matching("*.opf")) {
    const pugi::xml_document package = zip.Xml(member);
    std::set<std::string> aside;
    for (const pugi::xpath_node& found : package.select_nodes("/*/*/*[@linear='no']"))
      aside.insert(found.node().attribute("idref").value());
    for (const pugi::xpath_node& found : package.select_nodes("/*/*/*[@href]")) {
      if (!aside.contains(found.node().attribute("id").value())) continue;
      const std::string path = member.substr(0, member.rfind('/') + 1) + found.node().attribute("href").value();
      // Most are covers, which have no text.
      pugi::xml_document page;
      if (!zip.Has(path) || !page.load_string(zip.Bytes(path).c_str()) ||
          page.child("html").child("body").find_node(
              [](pugi::xml_node node) { return node.type() == pugi::node_pcdata; }))
        names.push_back(Quote(path));
    }
  }
  return names;
}

}  // namespace

void AddZipParts(std::string_view format, const std::string& shown, std::string_view bytes, TextFile& file) {
  ZipFile zip(bytes, shown);
  AddTexts(format, zip, file.text);
  const auto has = [&](std::initializer_list<const char*> patterns) {
    return std::ranges::any_of(patterns, [&](const char* pattern) { return !zip.Matching(pattern).empty(); });
  };
  if (format == "epub" ? has({"*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.webp"})
                       : has({"word/media/?*", "xl/media/?*", "ppt/media/?*", "media/?*", "Pictures/?*"}))
    file.warnings.push_back(Cat(shown, " has pictures. To read any text in them, save it as PDF and run OCR."));
  if (has({"*/charts/?*", "*/embeddings/?*", "word/afchunk*", "ObjectReplacements/?*", "Object */content.xml"}))
    file.warnings.push_back(
        Cat(shown, " has charts or embedded files, which are not read. Save it as PDF to read them."));
  const auto has_text = [&](const std::string& drawing) { return !Elements(zip.Xml(drawing), "t").empty(); };
  if (has({"xl/comments?*", "ppt/comments/?*"}) ||
      std::ranges::any_of(zip.Matching("xl/drawings/drawing*.xml"), has_text))
    file.warnings.push_back(
        Cat(shown, " has comments or floating text, which are not read. Copy any that matter into it."));
  if (const std::vector<std::string> aside = AsideOfEpub(zip); !aside.empty()) {
    file.warnings.push_back(Cat(shown, " has parts outside its reading order, which are not read: ", Join(aside, ", "),
                                ". Unzip it, and add them."));
  }
}

}  // namespace kvsift

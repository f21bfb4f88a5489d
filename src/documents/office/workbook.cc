#include <map>

#include "base/strings.h"
#include "documents/office/cell_number.h"
#include "documents/office/mend.h"

namespace kvsift {
namespace {

constexpr const char* kWorkbook = "xl/workbook.xml";

std::string TextOfRuns(pugi::xml_node string) {
  std::string text;
  // The others are a guide to its pronunciation.
  for (const pugi::xml_node run : Elements(string, "t"))
    text += LocalName(run.parent()) != "rPh" ? run.child_value() : "";
  return text;
}

/// What a workbook's cells show.
class Cells {
 public:
  Cells(ZipFile& zip, const pugi::xml_document& workbook, const pugi::xml_document& links) {
    for (const pugi::xml_node settings : Elements(workbook, "workbookPr"))
      counts_from_1904_ = counts_from_1904_ || settings.attribute("date1904").as_bool();
    for (const std::string& member : Linked(links, kWorkbook, "sharedStrings")) {
      const pugi::xml_document xml = zip.Xml(member);
      for (const pugi::xml_node string : Elements(xml, "si")) strings_.push_back(TextOfRuns(string));
    }
    for (const std::string& member : Linked(links, kWorkbook, "styles")) ReadFormats(zip.Xml(member));
  }

  std::string TextOf(pugi::xml_node cell) const {
    const std::string_view type = cell.attribute("t").as_string("n");
    if (type == "inlineStr") return TextOfRuns(cell);
    const std::vector<pugi::xml_node> values = Elements(cell, "v");
    if (values.empty() || values[0].text().empty()) {
      // A program that writes formulas seldom works them out.
      const std::vector<pugi::xml_node> formulas = Elements(cell, "f");
      return formulas.empty() || type == "str" ? "" : Cat('=', formulas[0].child_value());
    }
    const pugi::xml_text value = values[0].text();
    if (type == "s") return value.as_uint() < strings_.size() ? strings_[value.as_uint()] : "";
    if (type == "b") return value.as_bool() ? "TRUE" : "FALSE";
    if (type != "n") return value.get();
    const size_t style = cell.attribute("s").as_uint();
    return ShowNumber(value.as_double(), style < formats_.size() ? formats_[style] : "", counts_from_1904_);
  }

 private:
  void ReadFormats(const pugi::xml_document& styles) {
    std::map<unsigned, std::string> custom;
    for (const pugi::xml_node format : Elements(styles, "numFmt"))
      custom.emplace(format.attribute("numFmtId").as_uint(), format.attribute("formatCode").value());
    for (const pugi::xml_node list : Elements(styles, "cellXfs")) {
      for (const pugi::xml_node style : Elements(list, "xf")) {
        const unsigned id = style.attribute("numFmtId").as_uint();
        formats_.emplace_back(custom.contains(id) ? custom[id] : BuiltInFormat(id));
      }
    }
  }

  std::vector<std::string> strings_;
  std::vector<std::string> formats_;  // By style.
  bool counts_from_1904_ = false;
};

/// From 1, of a name such as "AB7".
size_t ColumnOf(std::string_view name) {
  size_t column = 0;
  for (const char letter : name.substr(0, std::min<size_t>(3, name.find_first_of("0123456789"))))
    column = 26 * column + (letter & 0x1F);
  return column;
}

std::string ColumnName(size_t column) {
  std::string name;
  for (; column > 0; column = (column - 1) / 26) name.insert(0, 1, static_cast<char>('A' + (column - 1) % 26));
  return name;
}

/// Without the rows and columns that are empty, since pandoc would fill in each of their cells.
pugi::xml_document SheetOfStrings(const pugi::xml_document& sheet, const Cells& cells,
                                  std::map<std::string, size_t>& strings) {
  std::vector<std::map<size_t, size_t>> rows;
  std::map<size_t, std::string> columns;
  for (const pugi::xml_node row : Elements(sheet, "row")) {
    std::map<size_t, size_t> filled;
    for (size_t column = 0; const pugi::xml_node cell : Elements(row, "c")) {
      column = cell.attribute("r").empty() ? column + 1 : ColumnOf(cell.attribute("r").value());
      const std::string text = cells.TextOf(cell);
      if (Trim(text).empty()) continue;
      filled[column] = strings.try_emplace(text, strings.size()).first->second;
      columns.try_emplace(column);
    }
    if (!filled.empty()) rows.push_back(std::move(filled));
  }
  for (size_t count = 0; auto& [column, name] : columns) name = ColumnName(++count);
  pugi::xml_document plain;
  pugi::xml_node data = plain.append_child("worksheet").append_child("sheetData");
  for (size_t number = 1; number <= rows.size(); ++number) {
    pugi::xml_node row = data.append_child("row");
    for (const auto& [column, string] : rows[number - 1]) {
      pugi::xml_node cell = row.append_child("c");
      cell.append_attribute("r") = (columns[column] + std::to_string(number)).c_str();
      cell.append_attribute("t") = "s";
      cell.append_child("v").text() = string;
    }
  }
  return plain;
}

}  // namespace

void MendWorkbook(ZipFile& zip) {
  RelativeLinks(zip, "");
  const pugi::xml_document workbook = zip.Xml(kWorkbook);
  const pugi::xml_document links = RelativeLinks(zip, kWorkbook);
  const Cells cells(zip, workbook, links);
  for (const pugi::xml_node sheet : Elements(workbook, "sheet"))
    sheet.attribute("name") = Cat(kPageMark, sheet.attribute("name").value()).c_str();
  zip.Put(kWorkbook, workbook);

  std::map<std::string, size_t> strings;
  for (const std::string& member : Linked(links, kWorkbook, "worksheet"))
    zip.Put(member, SheetOfStrings(zip.Xml(member), cells, strings));
  std::vector<const char*> in_order(strings.size());
  for (const auto& [text, index] : strings) in_order[index] = text.c_str();
  pugi::xml_document table;
  for (pugi::xml_node list = table.append_child("sst"); const char* text : in_order)
    list.append_child("si").append_child("t").text() = text;
  zip.Put("xl/sharedStrings.xml", table);
  // pandoc takes the first link whose target has that name.
  pugi::xml_node link = links.document_element().prepend_child("Relationship");
  link.append_attribute("Id") = "strings";
  link.append_attribute("Target") = "sharedStrings.xml";
  zip.Put(LinksOf(kWorkbook), links);
}

}  // namespace kvsift

// pandoc's readers of XLSX and PPTX are new, and drop or garble much without a word. So they get a mended copy.
#pragma once
#include "documents/office/zip_file.h"

namespace kvsift {

/// Starts each sheet's and slide's heading. Unicode keeps this character for such uses.
inline constexpr std::string_view kPageMark = "\xEF\xB7\x90";

/// Makes each cell a shared string, as the sheet would show it. pandoc drops inline strings, and prints a date as a
/// count of days and 12345678 as 1.2345678e7.
void MendWorkbook(ZipFile& zip);

/// Takes shapes out of their groups and adds the speaker's notes, which pandoc drops. Joins the runs of a paragraph, or
/// it would put a space wherever the font changes.
void MendSlides(ZipFile& zip);

/// The links of a part, none of them by an absolute path, which pandoc cannot follow. Empty if it has none.
pugi::xml_document RelativeLinks(ZipFile& zip, const std::string& part);
/// The name of the member that holds them.
std::string LinksOf(const std::string& part);
/// The members that links of a type such as "worksheet" lead to.
std::vector<std::string> Linked(const pugi::xml_document& links, const std::string& part, std::string_view type);

}  // namespace kvsift

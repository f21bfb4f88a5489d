#include <filesystem>

#include "base/strings.h"
#include "documents/office/mend.h"

namespace kvsift {

std::string LinksOf(const std::string& part) {
  const std::filesystem::path path(part);
  return path.parent_path() / "_rels" / (path.filename().string() + ".rels");
}

pugi::xml_document RelativeLinks(ZipFile& zip, const std::string& part) {
  if (!zip.Has(LinksOf(part))) return {};
  pugi::xml_document links = zip.Xml(LinksOf(part));
  for (const pugi::xml_node link : Elements(links, "Relationship")) {
    const std::filesystem::path target = link.attribute("Target").value();
    if (!target.is_absolute()) continue;
    link.attribute("Target").set_value(
        target.lexically_relative(("/" / std::filesystem::path(part)).parent_path()).c_str());
  }
  zip.Put(LinksOf(part), links);
  return links;
}

std::vector<std::string> Linked(const pugi::xml_document& links, const std::string& part, std::string_view type) {
  std::vector<std::string> members;
  for (const pugi::xml_node link : Elements(links, "Relationship")) {
    if (std::string_view(link.attribute("Type").value()).ends_with(Cat('/', type)))
      members.push_back(
          (std::filesystem::path(part).parent_path() / link.attribute("Target").value()).lexically_normal());
  }
  return members;
}

}  // namespace kvsift

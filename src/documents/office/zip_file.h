#pragma once
#include <zip.h>

#include <memory>
#include <pugixml.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// An archive of XML parts, in memory. Its bytes must outlive it. Everything throws InputError.
class ZipFile {
 public:
  ZipFile(std::string_view bytes, std::string shown);

  std::vector<std::string> Matching(const char* pattern) const;
  bool Has(const std::string& name) const;
  /// Each gives a member as it was before any change.
  std::string Bytes(const std::string& name);
  pugi::xml_document Xml(const std::string& name);

  void Put(const std::string& name, const pugi::xml_document& xml);
  /// The archive with its changes. It is of no use afterwards.
  std::string Finish();

  [[noreturn]] void FailAsDamaged() const;

 private:
  std::string shown_;
  std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> source_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_;
  std::vector<std::unique_ptr<std::string>> changes_;  // libzip reads them at the end.
  size_t unzipped_ = 0;
};

/// Without its namespace's prefix.
std::string_view LocalName(pugi::xml_node node);
/// In order, those that have this local name, at any depth but not within each other.
std::vector<pugi::xml_node> Elements(pugi::xml_node root, std::string_view name);

}  // namespace kvsift

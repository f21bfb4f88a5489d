#include "documents/office/zip_file.h"

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "platform/posix.h"

namespace kvsift {
namespace {

constexpr size_t kMaxUnzippedBytes = size_t{256} << 20;

struct StringWriter : pugi::xml_writer {
  explicit StringWriter(std::string& to) : text(to) {}
  void write(const void* data, size_t size) override { text.append(static_cast<const char*>(data), size); }

  std::string& text;
};

}  // namespace

ZipFile::ZipFile(std::string_view bytes, std::string shown)
    : shown_(std::move(shown)),
      source_(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free),
      zip_(zip_open_from_source(source_.get(), 0, nullptr), zip_discard) {
  if (!zip_) FailAsDamaged();
  zip_source_keep(source_.get());
}

void ZipFile::FailAsDamaged() const {
  throw InputError(Cat(shown_, " is damaged, encrypted or misnamed. Save it anew, with no password."));
}

std::vector<std::string> ZipFile::Matching(const char* pattern) const {
  std::vector<std::string> names;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    const char* name = zip_get_name(zip_.get(), index, 0);
    if (name != nullptr && MatchesGlob(pattern, name, true)) names.emplace_back(name);
  }
  return names;
}

bool ZipFile::Has(const std::string& name) const { return zip_name_locate(zip_.get(), name.c_str(), 0) >= 0; }

std::string ZipFile::Bytes(const std::string& name) {
  zip_stat_t member;
  if (zip_stat(zip_.get(), name.c_str(), ZIP_FL_UNCHANGED, &member) != 0) FailAsDamaged();
  if (member.size > kMaxUnzippedBytes - unzipped_)
    throw InputError(Cat(shown_, " unpacks to more than the limit of ", FormatBytes(kMaxUnzippedBytes), ". Split it."));
  unzipped_ += member.size;
  std::string bytes(member.size, '\0');
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen(zip_.get(), name.c_str(), ZIP_FL_UNCHANGED),
                                                               zip_fclose);
  if (!file || zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) FailAsDamaged();
  return bytes;
}

pugi::xml_document ZipFile::Xml(const std::string& name) {
  const std::string bytes = Bytes(name);
  pugi::xml_document xml;
  if (!xml.load_buffer(bytes.data(), bytes.size(), pugi::parse_default | pugi::parse_ws_pcdata)) FailAsDamaged();
  return xml;
}

void ZipFile::Put(const std::string& name, const pugi::xml_document& xml) {
  std::string& bytes = *changes_.emplace_back(std::make_unique<std::string>());
  StringWriter writer(bytes);
  xml.save(writer, "", pugi::format_raw);
  zip_source_t* content = zip_source_buffer(zip_.get(), bytes.data(), bytes.size(), 0);
  const zip_int64_t index = zip_file_add(zip_.get(), name.c_str(), content, ZIP_FL_OVERWRITE);
  if (index < 0) zip_source_free(content);
  if (index < 0 || zip_set_file_compression(zip_.get(), index, ZIP_CM_STORE, 0) != 0) FailAsDamaged();
}

std::string ZipFile::Finish() {
  if (zip_close(zip_.get()) != 0) FailAsDamaged();
  std::ignore = zip_.release();
  zip_stat_t whole;
  if (zip_source_stat(source_.get(), &whole) != 0 || zip_source_open(source_.get()) != 0) FailAsDamaged();
  std::string bytes(whole.size, '\0');
  const zip_int64_t read = zip_source_read(source_.get(), bytes.data(), bytes.size());
  zip_source_close(source_.get());
  if (read != std::ssize(bytes)) FailAsDamaged();
  return bytes;
}

std::string_view LocalName(pugi::xml_node node) {
  const std::string_view name = node.name();
  return name.substr(name.find(':') + 1);
}

std::vector<pugi::xml_node> Elements(pugi::xml_node root, std::string_view name) {
  std::vector<pugi::xml_node> found;
  for (pugi::xml_node node = root.first_child(); !node.empty();) {
    const bool matches = LocalName(node) == name;
    if (matches) found.push_back(node);
    if (!matches && !node.first_child().empty()) {
      node = node.first_child();
      continue;
    }
    while (node.next_sibling().empty() && node.parent() != root) node = node.parent();
    node = node.next_sibling();
  }
  return found;
}

}  // namespace kvsift

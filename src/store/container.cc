#include "store/container.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/digest.h"
#include "base/json.h"

namespace kvsift {
namespace {

constexpr std::array<char, 8> kMagic = {'K', 'V', 'S', 'I', 'F', 'T', '\r', '\n'};

struct Preamble {
  std::array<char, 8> magic = kMagic;
  uint64_t version = 0;
  uint64_t file_bytes = 0;
  uint64_t checksum = 0;
};
static_assert(sizeof(Preamble) == kPreambleBytes);

void RequireChecksum(std::FILE* file, size_t begin, size_t end, uint64_t checksum) {
  if (Checksum({file, begin, end}) != checksum) throw DamagedData("its checksum does not match");
}

}  // namespace

void WriteContainer(std::FILE* file, const std::function<void(SectionWriter&)>& fill) {
  const ByteWriter out(file);
  Preamble preamble{.version = kCacheFileVersion};
  out.Bytes(&preamble, sizeof preamble);
  SectionWriter writer(file, kPreambleBytes);
  fill(writer);
  out.Flush();
  Json directory = Json::array();
  for (const auto& [name, section] : writer.sections())
    directory.push_back(
        {name, section.type, section.begin, section.end - section.begin, Checksum({file, section.begin, section.end})});
  const std::string text = DumpJson(directory);
  const uint64_t offset = FileSize(file);
  out.Bytes(text.data(), text.size());
  out.Bytes(&offset, sizeof offset);
  out.Flush();
  preamble.file_bytes = FileSize(file);
  preamble.checksum = Checksum({file, offset, preamble.file_bytes});
  if (std::fseek(file, 0, SEEK_SET) != 0) throw std::system_error(errno, std::generic_category());
  out.Bytes(&preamble, sizeof preamble);
  out.Flush();
}

Container::Container(std::FILE* file, const std::string& name, Checks checks) : in_{file, {}}, bytes_(FileSize(file)) {
  Preamble preamble;
  ByteReader start(file, 0, bytes_);
  start.Bytes(&preamble, std::min(bytes_, sizeof preamble));
  version_ = preamble.version;
  if (preamble.magic != kMagic) throw DamagedData(Cat(name, " is not a kvsift cache file."));
  if (bytes_ < sizeof preamble) throw DamagedData(Cat(name, " is cut off: it has only ", bytes_, " bytes."));
  if (version_ > kCacheFileVersion)
    throw InputError(Cat(name, " has format version ", version_, ", which is newer than this kvsift's ",
                         kCacheFileVersion, ". Upgrade kvsift."));
  if (bytes_ < preamble.file_bytes)
    throw DamagedData(Cat(name, " is cut off: it has ", bytes_, " of its ", preamble.file_bytes, " bytes."));
  try {
    if (bytes_ > preamble.file_bytes) throw DamagedData("it has bytes past its end");
    RequireSound(version_ > 0, "its version");
    if (version_ > 1) {
      ReadDirectory(preamble.checksum, checks);
      return;
    }
    RequireChecksum(file, kPreambleBytes, bytes_, preamble.checksum);
    const size_t length = start.Number(bytes_, "its header's length");
    RequireSound(length <= start.remaining(), "its header's length");
    in_.sections["header"] = {"", start.offset(), start.offset() + length};
  } catch (const Json::exception&) {
    throw DamagedData(Cat(name, " is damaged: its directory is not what kvsift writes."));
  } catch (const InputError& error) {
    throw DamagedData(Cat(name, " is damaged: ", error.what(), "."));
  }
}

void Container::ReadDirectory(uint64_t checksum, Checks checks) {
  const size_t end = bytes_ - sizeof(uint64_t);
  // The checksum covers the offset too, so it is what finds a wrong one.
  const size_t offset =
      std::min<size_t>(end, ByteReader(in_.file, end, bytes_).Number(SIZE_MAX, "its directory's place"));
  RequireChecksum(in_.file, offset, bytes_, checksum);
  Json rows = ParseJson(SectionReader{in_.file, {{"directory", {"", offset, end}}}}.Text("directory"), 2);
  std::ranges::sort(rows.get_ref<Json::array_t&>(), {}, [](const Json& row) { return row.at(2).get<uint64_t>(); });
  size_t checked = kPreambleBytes;
  for (const Json& row : rows) {
    const size_t begin = row.at(2);
    const size_t size = row.at(3);
    RequireSound(checked <= begin && begin <= offset && size <= offset - begin, "a section's place");
    ByteReader gap(in_.file, checked, begin);
    for (auto block = gap.Block(); !block.empty(); block = gap.Block())
      if (std::ranges::count(block, '\0') != std::ssize(block)) throw DamagedData("it has bytes between its sections");
    checked = begin + size;
    if (checks == Checks::kAll || row.at(1) != kCheckedPages) RequireChecksum(in_.file, begin, checked, row.at(4));
    RequireSound(in_.sections.emplace(row.at(0), Section{row.at(1), begin, checked}).second, "a section's name");
  }
}

}  // namespace kvsift

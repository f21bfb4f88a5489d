#include "service/archive.h"

#include <algorithm>
#include <charconv>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/bytes.h"

namespace kvsift {
namespace {

constexpr size_t kIdLength = 32;
constexpr std::string_view kExtension = ".kvs";

/// Unset for any file that is not a snapshot, which the store may hold too.
std::optional<size_t> LengthIn(std::string_view name) {
  const size_t digest = kIdLength + kExtension.size();
  if (name.size() < kIdLength + 3 + digest || name.find_first_not_of("0123456789abcdef") != kIdLength) return {};
  size_t length = 0;
  const char* end = &name[name.size() - digest - 1];
  const bool has_length = std::from_chars(&name[kIdLength + 1], end, length).ptr == end;
  return has_length && name.ends_with(kExtension) ? std::optional(length) : std::nullopt;
}

}  // namespace

Archive::Archive(const std::string& address, size_t most_bytes) : most_bytes_(most_bytes) {
  const bool is_s3 = Lowercase(address).starts_with("s3://");
  if (!is_s3 && address.find("://") != std::string::npos) {
    throw InputError(Cat("--cache-dir takes a folder or an s3:// address, not ", Quote(address), "."));
  }
  store_ = is_s3 ? OpenS3Store(address) : OpenFolderStore(address);
}

std::string Archive::NameOf(const Scope& scope, std::string_view text) {
  return Cat(scope.id, '-', text.size(), '-', QuickDigest(text), kExtension);
}

std::vector<std::pair<size_t, std::string>> Archive::Lengths(const Scope& scope) const {
  std::vector<std::pair<size_t, std::string>> lengths;
  for (StoredFile& file : store_->List(scope.id)) {
    if (const std::optional<size_t> length = LengthIn(file.name)) lengths.emplace_back(*length, std::move(file.name));
  }
  std::ranges::sort(lengths, std::greater());
  return lengths;
}

std::optional<Archive::Found> Archive::Find(const Scope& scope, const Transcript& prompt, size_t least_bytes,
                                            const std::function<void(const std::string&)>& warn) const {
  for (const auto& [length, name] : Lengths(scope)) {
    if (length <= least_bytes) break;
    const auto text = std::string_view(prompt.text()).substr(0, length);
    if (!prompt.IsBoundary(length) || name != NameOf(scope, text)) continue;
    File file = store_->Get(name);
    if (!file) continue;
    try {
      CacheFile snapshot(std::move(file), name);
      if (snapshot.label().name != name) throw DamagedData(Cat(Quote(name), " was saved under another name."));
      return Found{std::move(snapshot), std::string(text)};
    } catch (const DamagedData& error) {
      warn(Cat(error.what(), " It is removed."));
      store_->Remove(name);
    } catch (const InputError& error) {
      warn(error.what());
    }
  }
  return std::nullopt;
}

bool Archive::Holds(const Checkpoint& checkpoint, size_t slack) const {
  const std::string_view text = checkpoint.text();
  return std::ranges::any_of(Lengths(checkpoint.scope()), [&](const auto& stored) {
    return stored.first <= text.size() && stored.first + slack >= text.size() &&
           stored.second == NameOf(checkpoint.scope(), text.substr(0, stored.first));
  });
}

void Archive::Put(const Checkpoint& checkpoint, std::FILE* file) const {
  size_t total = FileSize(file);
  if (total > most_bytes_) throw Error(Cat("its ", FormatBytes(total), " are more than --cache-size."));
  const std::string name = NameOf(checkpoint.scope(), checkpoint.text());
  // The new one first, so that a failure costs no old one.
  store_->Put(name, file);
  std::vector<StoredFile> others = store_->List("");
  std::erase_if(others, [&](const StoredFile& other) { return other.name == name || !LengthIn(other.name); });
  std::ranges::sort(others, std::greater(), &StoredFile::used);
  for (const StoredFile& other : others) {
    total += other.bytes;
    if (total > most_bytes_) store_->Remove(other.name);
  }
}

}  // namespace kvsift

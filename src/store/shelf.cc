#include "kvsift/shelf.h"

#include <algorithm>
#include <ranges>

#include "base/strings.h"
#include "methods/advice.h"
#include "store/document_store.h"

namespace kvsift {
namespace {

constexpr std::chrono::days kExpiry(30);

/// Those of no API key, less those that have expired, which it removes. Whatever else lies there is left alone.
StoredFiles FilesOn(const Shelf& shelf) {
  if (std::error_code ignored; !std::filesystem::is_directory(shelf.Path(), ignored)) return {};
  const std::unique_ptr<FileStore> store = OpenFolderStore(shelf.Path());
  StoredFiles files = store->List("");
  std::erase_if(files, [&, nobody = Scope::OwnerId("")](const auto& file) {
    if (Catalog::OwnerOf(file.first) != nobody) return true;
    if (std::chrono::system_clock::now() - file.second.used <= kExpiry) return false;
    store->Remove(file.first);
    return true;
  });
  return files;
}

void Describe(ShelvedCache& cache) try {
  const CacheFile file(cache.path, Checks::kButCheckedPages);
  cache.model = file.info().model_name;
  cache.method = file.info().stats.method;
  cache.tokens = file.info().stats.tokens_seen;
  for (const PlacedFile& placed : LayoutInNote(file.label().note, cache.tokens)) cache.files.push_back(placed.name);
} catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it is listed for the room that it takes.
}

}  // namespace

StoreOptions OpenShelf(const Shelf& shelf) {
  const std::string folder = shelf.Path();
  if (folder.empty()) throw Error("there is no cache folder. Set XDG_CACHE_HOME.");
  if (const std::error_code fault = MakePrivateFolder(folder))
    throw Error(Cat("cannot write ", Quote(folder), ": ", fault.message(), "."));
  if (const std::string objection = ObjectionToFolder(folder); shelf.folder.empty() && !objection.empty())
    throw Error(Cat("the cache folder ", objection, ". Give a --cache-dir on a local disk."));
  FilesOn(shelf);
  return {folder, shelf.bytes};
}

std::string Shelf::Path() const {
  if (!folder.empty()) return folder;
  const std::filesystem::path own = OwnCacheFolder();
  return own.empty() ? "" : own / "documents";
}

std::vector<ShelvedCache> Shelf::List() const {
  // A text and its edits share their segments, so they are listed as one, by the latest state.
  struct Row {
    ShelvedCache cache;
    Catalog::Time used = {};
    std::pair<bool, Catalog::Time> shown = {};
    std::map<std::string, size_t> tokens = {};  // By scope. A text that was skimmed has one for each window.
  };
  std::map<std::string, Row> rows;
  for (const auto& [name, use] : FilesOn(*this)) {
    const std::optional<StoredName> parsed = StoredName::Parse(name);
    Row& row = rows[parsed ? parsed->thread : name];
    row.cache.bytes += use.bytes;
    row.used = std::max(row.used, use.used);
    if (parsed && !parsed->is_state)
      row.tokens[parsed->scope] = std::max(row.tokens[parsed->scope], parsed->end / kKeyBytes);
    if (std::pair(name.ends_with(".kvs"), use.used) < row.shown) continue;
    row.shown = {name.ends_with(".kvs"), use.used};
    row.cache.path = std::filesystem::path(Path()) / name;
  }
  std::multimap<Catalog::Time, ShelvedCache, std::greater<>> sorted;
  for (auto& [thread, row] : rows) {
    row.cache.last_used = std::chrono::system_clock::to_time_t(row.used);
    size_t tokens = 0;
    for (const auto& [scope, own] : row.tokens) tokens += own;
    row.cache.tokens = tokens;
    Describe(row.cache);
    if (row.tokens.size() > 1) std::tie(row.cache.method, row.cache.tokens) = std::pair(kSkimmingMethod, tokens);
    sorted.emplace(row.used, std::move(row.cache));
  }
  const auto caches = sorted | std::views::values;
  return {caches.begin(), caches.end()};
}

size_t Shelf::Clear() const {
  size_t freed = 0;
  for (const auto& [name, use] : FilesOn(*this)) {
    OpenFolderStore(Path())->Remove(name);
    freed += use.bytes;
  }
  return freed;
}

}  // namespace kvsift

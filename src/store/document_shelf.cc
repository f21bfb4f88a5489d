#include "store/document_shelf.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/atomic_file.h"
#include "base/digest.h"
#include "base/folders.h"
#include "base/machine.h"
#include "base/strings.h"
#include "documents/layout.h"
#include "kvsift/bytes.h"
#include "kvsift/system.h"
#include "methods/advice.h"
#include "session/exact/spiller.h"
#include "session/planner.h"
#include "store/cache_file.h"

namespace kvsift {
namespace {

namespace fs = std::filesystem;

/// Texts that differ sooner share nothing worth loading.
constexpr size_t kLeastShared = 32;
constexpr size_t kStemDigits = 24;
constexpr std::string_view kShelfPrefix = "document-";
/// A file that is still being written after this long has lost its writer.
constexpr int64_t kAbandonedSeconds = 3600;
constexpr std::chrono::days kExpiry(30);

int64_t SecondsOf(fs::file_time_type time) {
  return std::chrono::duration_cast<std::chrono::seconds>(fs::file_time_type::clock::to_sys(time).time_since_epoch())
      .count();
}

/// The latest first, less those that have expired, which it removes. Whatever else lies in the folder is left alone.
std::vector<ShelvedCache> FilesOn(const Shelf& shelf) {
  std::vector<std::pair<fs::file_time_type, ShelvedCache>> found;
  std::error_code fault;
  for (fs::directory_iterator entry(shelf.Path(), fault); !fault && entry != fs::directory_iterator();
       entry.increment(fault)) {
    const std::string name = entry->path().filename();
    std::error_code gone;
    const fs::file_time_type time = entry->last_write_time(gone);
    const size_t bytes = entry->file_size(gone);
    if (gone || !name.starts_with(kShelfPrefix) || !(name.ends_with(".kvs") || name.ends_with(kPartialSuffix)))
      continue;
    if (fs::file_time_type::clock::now() - time <= kExpiry || !fs::remove(entry->path(), gone))
      found.push_back({time, {entry->path(), bytes, SecondsOf(time)}});
  }
  std::ranges::sort(found, std::greater(), [](const auto& one) { return one.first; });
  std::vector<ShelvedCache> files(found.size());
  std::ranges::transform(found, files.begin(), [](const auto& one) { return one.second; });
  return files;
}

void TrimTo(const Shelf& shelf, size_t room) {
  const int64_t now = SecondsOf(fs::file_time_type::clock::now());
  size_t total = 0;
  for (const ShelvedCache& file : FilesOn(shelf)) {
    const bool goes =
        file.path.ends_with(kPartialSuffix) ? now - file.last_used > kAbandonedSeconds : (total += file.bytes) > room;
    if (std::error_code ignored; goes) fs::remove(file.path, ignored);
  }
}

std::string BytesOfTokens(std::span<const Token> tokens) {
  return {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()};
}

/// All that forget nothing read alike, whatever their sizes.
std::string ReadingIdentity(const Sequence& unread, bool is_lossless) {
  const Plan& plan = *unread.plan;
  if (!is_lossless) return CacheIdentity(plan) + BytesOfTokens(unread.collector.frame.turn_end);
  return CacheIdentity(MakePlan(plan.model, {.method = std::string(kWholeMethod),
                                             .key_type = plan.asked.key_type,
                                             .value_type = plan.asked.value_type,
                                             .sparse_prefill = plan.asked.sparse_prefill}));
}

}  // namespace

std::string Shelf::Path() const {
  if (!folder.empty()) return folder;
  const fs::path own = OwnCacheFolder();
  return own.empty() ? "" : own / "documents";
}

std::vector<ShelvedCache> Shelf::List() const {
  std::vector<ShelvedCache> caches = FilesOn(*this);
  std::erase_if(caches, [](const ShelvedCache& cache) { return cache.path.ends_with(kPartialSuffix); });
  for (ShelvedCache& cache : caches) {
    try {
      const CacheFile file(cache.path, Checks::kButCheckedPages);
      cache.model = file.info().model_name;
      cache.method = file.info().stats.method;
      cache.tokens = file.info().stats.tokens_seen;
      for (const PlacedFile& placed : LayoutInNote(file.label().note, cache.tokens)) cache.files.push_back(placed.name);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it is listed for the room that it takes.
    }
  }
  return caches;
}

size_t Shelf::Clear() const {
  size_t freed = 0;
  for (const ShelvedCache& file : FilesOn(*this)) {
    std::error_code fault;
    freed += fs::remove(file.path, fault) ? file.bytes : 0;
    if (fault) throw Error(Cat("cannot remove ", Quote(file.path), ": ", fault.message(), "."));
  }
  return freed;
}

ShelfPlace::ShelfPlace(Shelf shelf, const Sequence& unread, std::vector<Token> tokens, size_t text_start)
    : shelf_(std::move(shelf)),
      model_(unread.plan->model),
      tokens_(std::move(tokens)),
      text_start_(text_start),
      is_lossless_(unread.plan->IsLossless()) {
  std::string start = Cat(Version(), '\n', text_start, '\n', ReadingIdentity(unread, is_lossless_));
  for (const Token token : std::span(tokens_).first(text_start)) {
    if (ImageParts::IsPatch(token) && ImageParts::PatchOf(token) == 0) start += unread.cache.images().Of(token).id;
  }
  start += BytesOfTokens(std::span(tokens_).first(std::min(tokens_.size(), text_start + kLeastShared)));
  stem_ = fs::path(shelf_.Path()) / Cat(kShelfPrefix, Sha256(start).substr(0, kStemDigits), '-');
  path_ = Cat(stem_, Sha256(BytesOfTokens(tokens_)).substr(0, kStemDigits), ".kvs");
}

ShelfPlace::Offer ShelfPlace::BestOffer() const {
  Offer best;
  const std::vector<ShelvedCache> caches = FilesOn(shelf_);
  for (const ShelvedCache& cache : caches) {
    if (cache.path == path_) return {path_, tokens_.size()};
  }
  // One that has evicted would make the answers depend on what was asked before.
  if (!is_lossless_) return best;
  for (const ShelvedCache& cache : caches) {
    if (!cache.path.starts_with(stem_) || !cache.path.ends_with(".kvs")) continue;
    try {
      const CacheFile file(cache.path, Checks::kButCheckedPages);
      const std::vector<Token> held = file.Text(model_).tokens;
      const size_t shared = std::ranges::mismatch(held, tokens_).in1 - held.begin();
      if (shared > best.tokens && shared >= std::max(text_start_, file.rewind_limit()))
        best = {cache.path, shared, shared == held.size() && file.rewind_limit() == 0};
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): another may serve.
    }
  }
  return best;
}

size_t ShelfPlace::Reach() const { return BestOffer().tokens; }

std::optional<Sequence> ShelfPlace::Take(const Sequence& unread) {
  const Offer offer = BestOffer();
  if (offer.tokens == 0) return std::nullopt;
  std::error_code ignored;
  try {
    // Checked whole, or a damaged block would fail every later question.
    Sequence sequence = CacheFile(offer.path).Load(*unread.plan, unread.cache.shared_pool());
    if (offer.tokens > sequence.cache.tokens_seen() ||
        !std::equal(tokens_.data(), tokens_.data() + offer.tokens, sequence.cache.tokens().begin()))
      throw InputError("it holds another text");
    sequence.Rewind(offer.tokens);
    sequence.collector.frame.turn_end = unread.collector.frame.turn_end;
    sequence.cache.images().Expect(unread.cache.images());
    fs::last_write_time(offer.path, fs::file_time_type::clock::now(), ignored);
    taken_ = offer;
    return sequence;
  } catch (const InputError&) {
    fs::remove(offer.path, ignored);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may not fit this time, and the text is read anew.
  }
  return std::nullopt;
}

std::string ShelfPlace::Keep(const Sequence& read, const std::string& note) const try {
  // This one or a longer one serves.
  if (taken_.tokens == tokens_.size()) return "";
  const fs::path folder = shelf_.Path();
  if (folder.empty()) return "there is no cache folder. Set XDG_CACHE_HOME";
  const size_t bytes = read.cache.spill() != nullptr ? read.cache.spill()->bytes() : read.cache.bytes();
  if (bytes > shelf_.bytes) return Cat("its ", FormatBytes(bytes), " are more than --cache-size");
  if (const std::error_code fault = MakePrivateFolder(folder)) throw fs::filesystem_error("", fault);
  if (const std::string objection = ObjectionToFolder(folder); shelf_.folder.empty() && !objection.empty())
    return Cat("the cache folder ", objection, ". Give a --cache-dir on a local disk");
  TrimTo(shelf_, shelf_.bytes - bytes);
  if (bytes > fs::space(folder).available / 2) return "it would take more than half of the disk's free space";
  AtomicFile(path_).Commit([&](std::FILE* file) {
    fchmod(fileno(file), S_IRUSR | S_IWUSR);
    WriteCacheFile(file, read, {.kind = std::string(kDocumentKind), .note = note});
  });
  if (std::error_code ignored; taken_.is_covered) fs::remove(taken_.path, ignored);
  TrimTo(shelf_, shelf_.bytes);
  return "";
} catch (const fs::filesystem_error& error) {
  return Cat("cannot write ", Quote(shelf_.Path()), ": ", error.code().message());
} catch (const Error& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.find_last_not_of('.') + 1));
}

}  // namespace kvsift

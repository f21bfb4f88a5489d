#include "store/store.h"

#include <algorithm>
#include <ranges>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/bytes.h"

namespace kvsift {
namespace {

/// Of the segments that a text parts from within, so many are opened to see where.
constexpr size_t kMostCompared = 4;

}  // namespace

SplitCache SplitCache::Of(Sequence sequence, const CacheLabel& label, const std::string& folder) {
  sequence.cache.Seal(sequence.cache.tokens_seen());
  return {sequence.cache.full().extents(), WriteUnnamedCacheFile(folder, sequence, label, false)};
}

Sequence Rejoin(const SplitCache& cache, const Plan& plan, const std::shared_ptr<Ledger>& ledger, SavedText text) {
  if (cache.state)
    return CacheFile(cache.state, "a stored cache", Checks::kButCheckedPages).Load(plan, ledger, cache.extents);
  Sequence sequence(plan, ledger);
  text.tokens.resize(cache.extents.back().end());
  sequence.cache.Adopt(std::move(text), cache.extents);
  return sequence;
}

std::vector<size_t> ThinnedOut(std::span<const size_t> distances) {
  // The oldest end a system prompt and a document.
  constexpr size_t kNewestKept = 6;
  constexpr size_t kOldestKept = 2;
  std::vector<size_t> gone;
  for (size_t index = kNewestKept, nearer = index - 1; index + kOldestKept < distances.size(); ++index) {
    if (distances[index + 1] > 2 * distances[nearer]) {
      nearer = index;
    } else {
      gone.push_back(index);
    }
  }
  return gone;
}

std::vector<StoredName> Store::StatesOf(const Scope& scope, const Namer& namer) const {
  std::vector<StoredName> states = catalog.Known(scope.id + "-0000000000-");
  std::erase_if(states, [&](const StoredName& name) { return !name.is_state || !namer.HasWhole(name); });
  std::ranges::reverse(states);
  return states;
}

bool Store::Extend(Offer& offer, std::vector<StoredName>& unused, const Namer& namer, std::string_view text,
                   const CacheShape& shape) const {
  std::erase_if(unused, [&](const StoredName& name) { return name.end <= offer.bytes; });
  auto next = unused | std::views::take_while([&](const StoredName& name) { return name.begin <= offer.bytes; });
  const StoredName* best = nullptr;
  size_t reach = offer.bytes;
  for (const StoredName& name : next) {
    if (name.end > reach && namer.HasWhole(name)) reach = (best = &name)->end;
  }
  // Only where none goes on whole, since a file must be fetched for that.
  const bool has_whole = best != nullptr;
  for (const StoredName& name : next | std::views::take(has_whole ? 0 : kMostCompared)) {
    const File file = catalog.Get(name.Text());
    const size_t entries = (name.end - name.begin) / kKeyBytes;
    if (!file || FileSize(file.get()) != Segment::FileBytes(shape, entries)) continue;
    const std::string keys = Segment::KeysIn(file.get(), shape, entries);
    const size_t end =
        name.begin + RoundDown(std::ranges::mismatch(keys, text.substr(name.begin)).in1 - keys.begin(), kKeyBytes);
    if (end > reach) std::tie(best, reach) = std::pair(&name, end);
  }
  if (best == nullptr) return false;
  while (!offer.files.empty() && offer.files.back().begin >= best->begin) offer.files.pop_back();
  offer.files.push_back(*best);
  offer.bytes = reach;
  if (!has_whole) unused.erase(unused.begin() + (best - unused.data()));
  return true;
}

Store::Offer Store::Find(const Scope& scope, const Transcript& text, const CacheShape& shape, size_t least_bytes) {
  catalog.Refresh(scope.id);
  const Namer namer(scope.id, text.text());
  std::vector<StoredName> segments = catalog.Known(scope.id);
  std::erase_if(segments, [&](const StoredName& name) { return name.is_state || !namer.HasStart(name); });
  Offer offer;
  if (std::ranges::any_of(segments, [&](const StoredName& name) { return name.end >= least_bytes; })) {
    while (Extend(offer, segments, namer, text.text(), shape)) {
    }
  }
  // A state is needed where there is more than a full cache, and may be of use where it ends with that.
  const std::vector<StoredName> states = StatesOf(scope, namer);
  const auto state = std::ranges::find_if(states, [&](const StoredName& name) {
    return text.IsBoundary(name.end) &&
           (shape.needs_state() ? !shape.has_full || name.end <= offer.bytes : name.end == offer.bytes);
  });
  if (state != states.end()) {
    offer.bytes = state->end;
  } else {
    offer.bytes = shape.needs_state() ? 0 : text.ResumableAt(offer.bytes);
  }
  std::erase_if(offer.files, [&](const StoredName& name) { return name.begin >= offer.bytes; });
  if (state != states.end()) offer.files.push_back(*state);
  return offer.bytes >= std::max<size_t>(least_bytes, 1) ? offer : Offer();
}

std::shared_ptr<Segment> Store::Open(const StoredName& name, const std::shared_ptr<const IndexedShape>& shape,
                                     Pages pages) {
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<Segment> open = open_[name.Stem()].lock()) return open;
  lock.unlock();
  const File file = catalog.Get(name.Text());
  if (!file) throw DamagedData("a file has gone");
  const auto segment = std::make_shared<Segment>(
      ledger_, shape, name.begin / kKeyBytes, Segment::KeysIn(file.get(), *shape, (name.end - name.begin) / kKeyBytes));
  segment->Place(file.get(), Quote(name.Text()));
  ledger_->Watch(segment);
  if (pages == Pages::kLoad) segment->Load(segment->pages());
  if (pages == Pages::kLeave) return segment;
  for (const HeadId id : shape->ids) segment->ForEachPage(id, {0, segment->pages()}, [](std::byte* /*page*/) {});
  lock.lock();
  open_[name.Stem()] = segment;
  return segment;
}

SplitCache Store::Fetch(const Offer& offer, std::string_view text, const CacheShape& shape, Pages pages) {
  const auto indexed = std::make_shared<IndexedShape>(shape);
  SplitCache cache;
  for (const StoredName& name : offer.files) {
    const auto discard = [&](const Error& error) {
      catalog.Remove(name.Text());
      throw Error(Cat("a stored cache is damaged, and is removed: ", error.what()));
    };
    try {
      if (name.is_state) {
        cache.state = catalog.Get(name.Text());
        CacheLabel label = cache.state ? CacheFile(cache.state, name.Text()).label() : CacheLabel();
        if (!cache.state || label.name != name.whole) throw DamagedData("its name is another's");
        cache.note = std::move(label.note);
        continue;
      }
      TruncateExtents(cache.extents, name.begin / kKeyBytes);
      const std::shared_ptr<Segment> segment = Open(name, indexed, pages);
      cache.extents.push_back({segment, segment->size()});
      const size_t end =
          std::min(&name == &offer.files.back() || (&name)[1].is_state ? offer.bytes : (&name)[1].begin, name.end);
      if (!segment->keys().starts_with(text.substr(name.begin, end - name.begin)))
        throw DamagedData("it holds another text");
    } catch (const DiskFull&) {
      throw;
    } catch (const DiskError& error) {
      discard(error);
    } catch (const DamagedData& error) {
      discard(error);
    }
  }
  TruncateExtents(cache.extents, offer.bytes / kKeyBytes);
  // Earlier segments count as used later, so that a text is trimmed from its end.
  for (Catalog::Time time = std::chrono::system_clock::now(); const StoredName& name : offer.files)
    catalog.Touch(name.Text(), time -= std::chrono::microseconds(1));
  return cache;
}

bool Store::HasState(const Scope& scope, std::string_view text, size_t slack) const {
  const std::vector<StoredName> states = StatesOf(scope, Namer(scope.id, text));
  return !states.empty() && states[0].end + slack >= text.size();
}

void Store::Save(const Scope& scope, std::string_view text, const std::string& thread, const SplitCache& cache) {
  const Namer namer(scope.id, text);
  const std::string folder = catalog.Folder();
  Catalog::Time time = std::chrono::system_clock::now();
  size_t total = 0;
  const auto count = [&](size_t bytes) {
    time -= std::chrono::microseconds(1);
    total += bytes;
    if (total > catalog.options.bytes)
      throw Error(Cat("it is larger than --cache-size, which is ", FormatBytes(catalog.options.bytes), "."));
  };
  for (const auto& [segment, entries] : cache.extents) {
    const size_t bytes = Segment::FileBytes(segment->shape(), entries);
    count(bytes);
    const size_t begin = segment->first() * kKeyBytes;
    // One that has lost less than a page serves as it is, since the next one starts with that page. But what it has
    // lost may be another text's, which must not be written.
    const bool may_serve = segment->size() - entries < kPageEntries;
    if (may_serve && catalog.Touch(namer.Segment(begin, segment->keys(), thread).Stem(), time)) continue;
    const bool is_whole = may_serve && text.substr(begin).starts_with(segment->keys());
    const StoredName name = namer.Segment(
        begin, std::string_view(segment->keys()).substr(0, is_whole ? SIZE_MAX : entries * kKeyBytes), thread);
    if (!is_whole && catalog.Touch(name.Stem(), time)) continue;
    if (const DiskSpace space = SpaceIn(folder); space.free < space.headroom + bytes)
      throw DiskFull(Cat("the disk of ", Quote(folder), " is nearly full."));
    catalog.Put(name.Text(), segment->FileOf(is_whole ? segment->size() : entries, folder).get(), time);
    const std::scoped_lock lock(mutex_);
    if (is_whole) open_[name.Stem()] = segment;
  }
  const StoredName state = namer.State(thread);
  if (cache.state) count(FileSize(cache.state.get()));
  if (cache.state && !catalog.Touch(state.Stem(), time)) catalog.Put(state.Text(), cache.state.get(), time);
  const std::vector<StoredName> states = StatesOf(scope, namer);
  std::vector<size_t> distances(states.size());
  std::ranges::transform(states, distances.begin(), [&](const StoredName& name) { return text.size() - name.end; });
  for (const size_t index : ThinnedOut(distances)) catalog.Remove(states[index].Text());
  const std::scoped_lock lock(mutex_);
  std::erase_if(open_, [](const auto& named) { return named.second.expired(); });
}

void Store::Erase(const Scope& scope, std::string_view text, const std::string& thread,
                  std::span<const std::string_view> others, const std::function<std::string()>& spelled) {
  const std::unique_lock pause =
      catalog.outbox() != nullptr ? catalog.outbox()->Pause() : std::unique_lock<std::mutex>();
  catalog.Refresh("", true);
  // The windows of a text that was skimmed each have a scope of their own.
  std::vector<StoredName> names = catalog.Known(scope.id.substr(0, Scope::kOwnerDigits));
  std::set<std::string> threads = {thread.substr(0, StoredName::kThreadDigits)};
  for (const Namer namer(scope.id, text); const StoredName& name : names) {
    if (2 * name.end > text.size() && namer.HasWhole(name)) threads.insert(name.thread);
  }
  std::erase_if(names, [&](const StoredName& name) { return !threads.contains(name.thread); });
  for (const std::string_view other : others)
    std::erase_if(names, std::bind_front(&Namer::HasWhole, Namer(scope.id, other)));
  for (const StoredName& name : names) catalog.Remove(name.Text());
  std::string bytes;
  for (const std::string& name : catalog.Names("")) {
    if (name.find('-') != Catalog::kOldScopeDigits) continue;
    if (bytes.empty()) bytes = spelled();
    const std::string start = bytes.substr(0, std::strtoull(&name[Catalog::kOldScopeDigits + 1], nullptr, 10));
    if (name.ends_with(Cat('-', QuickDigest(start), ".kvs"))) catalog.Remove(name);
  }
}

}  // namespace kvsift

#pragma once
#include <memory>

#include "base/parallel.h"
#include "base/sections.h"
#include "cache/draft_tree.h"
#include "cache/entries.h"
#include "cache/loose_head.h"
#include "cache/page_list.h"
#include "kernels/gather.h"

namespace kvsift {

/// Where one layer's entries live. Every head has its own length. Whatever allocates may throw MemoryError.
///
/// This class keeps them in pages on the host. One that derives from it may keep the keys and values elsewhere; the
/// pages then hold only the tags.
class LayerStore {
 public:
  LayerStore(LayerForm form, std::shared_ptr<PagePool> pool, std::optional<PageLayout> own_pages = {});
  virtual ~LayerStore() = default;
  /// Shares the memory.
  virtual std::unique_ptr<LayerStore> Fork() const { return std::make_unique<LayerStore>(*this); }

  const LayerShape& shape() const { return form_.shape; }
  bool is_on_host() const { return paged_.key_size > 0; }
  size_t size(size_t head) const { return heads_[head].size; }
  PagedHead Pages(size_t index) const {
    const Head& head = heads_[index];
    return {
        paged_,       head.pages.data(), head.size, paged_.has_moves ? &form_.rope : nullptr, head.pages.short_pages(),
        head.channels};
  }
  /// Whether no key has been narrowed, or set aside.
  bool IsPlain(size_t head) const { return heads_[head].channels.empty() && heads_[head].original_entries == 0; }
  /// The tokens that a head holds.
  std::vector<uint32_t> Sources(size_t head) const;
  size_t host_bytes() const;
  virtual size_t bytes() const { return host_bytes(); }
  /// Those that would be freed with it.
  virtual size_t unshared_device_bytes() const { return 0; }
  /// What Reserve would take on a device: for good, and while it copies.
  struct Growth {
    size_t added = 0;
    size_t copied = 0;
  };
  virtual Growth GrowthFor(size_t /*entries*/) const { return {}; }

  /// Makes room for Append. DropNewest gives it back, even after an exception.
  virtual void Reserve(size_t entries);
  /// Adds an entry to every head, for a forward pass to fill.
  void Append(EntryTag tag);
  /// After a pass that succeeded. The newest `tentative` entries may yet be dropped.
  virtual void Commit(size_t /*tentative*/) {}
  virtual void DropNewest(size_t entries);
  /// For heads that end with the tree's entries: puts the path's first among those.
  virtual void MovePathFirst(DraftTree tree, const DraftTree::Path& path);
  /// The fewest tokens that a sequence of `tokens` can go back to.
  virtual size_t RetractLimit(size_t /*tokens*/) const { return 0; }

  // What methods read, on several threads at once. Each gives a row or a float per slot.
  virtual Matrix Read(EntryPart part, const EntrySet& entries, SlotRange slots) const;
  virtual void Norms(EntryPart part, const EntrySet& entries, std::span<float> norms) const;
  virtual void ProjectKeys(const EntrySet& entries, std::span<const float> direction, std::span<float> products) const;
  /// AttendWithMass, for a causal job on the entries. There is a factor for each of its tokens.
  virtual void Weigh(const EntrySet& entries, const AttendJob& job, std::span<const float> factors, Tally tally,
                     std::span<float> mass) const;

  /// It changes what a fork may hold too, unless the slots are new.
  virtual void Write(size_t head, const Rewrite& rewrite);
  /// The pages of some slots, which start a page. Off the host they are copies, which count in `pool` if there is one.
  PageList Share(size_t head, SlotRange slots, const std::shared_ptr<PagePool>& pool = nullptr) const;
  virtual void DropOldest(size_t pages);
  /// Puts pages of blank entries before each head's, and makes all its pages its own, for CopyIn.
  virtual void Prepend(std::span<const size_t> pages);
  /// Replaces keys and values with some of `from`, which is on the host and may have other types. The tags stay.
  void CopyIn(size_t head, const PagedHead& from, std::span<const EntryCopy> copies);
  /// The same with the tags, for all of `from` and the new pages that start at `slot`. The types are its own.
  void CopyPagesIn(size_t head, size_t slot, const PagedHead& from);
  /// Gives each head so many arbitrary entries in place of its own, and room for more. If it throws, they are empty.
  virtual void Blank(size_t entries, size_t room);
  /// Takes one edit per head: all, or if it throws, none.
  void Edit(std::span<const HeadEdit> edits, const ParallelFor& parallel);

  /// As in TokenCache. After PrepareRenumber, Renumber allocates no page.
  virtual void PrepareRenumber(int32_t end, size_t lasting);
  void Renumber(int32_t end);
  /// Positions rise with the slots, so once an entry is in its place, all the later ones are.
  size_t EntriesToMove(size_t head, int32_t end) const;
  void Narrow(size_t head, std::vector<uint16_t> channels);
  void Widen(size_t head);

  void Save(SectionWriter& out, size_t layer) const;
  /// Fills an empty store, for a sequence of `tokens`.
  virtual void Load(const SectionReader& in, size_t layer, size_t tokens);

 protected:
  using Rewrites = std::vector<std::vector<Rewrite>>;  // Per head.

  /// Leaves the kept entries, whose pages are writable, and then rewrites some.
  virtual void Keep(std::span<const HeadEdit> edits, const Rewrites& rewrites, const ParallelFor& parallel);
  /// Turns the first keys of each head, each by its own number of positions.
  virtual void Rotate(std::span<const std::vector<int32_t>> moves);
  /// For a store whose pages have only tags, these move the keys and values.
  virtual void Export(size_t /*head*/, SlotRange /*slots*/, const PagedHead& /*to*/) const {}
  virtual void Import(size_t /*head*/, size_t /*slot*/, const PagedHead& /*from*/) {}
  /// Gives the heads of an empty store these sizes, and arbitrary entries.
  virtual void Resize(std::span<const size_t> sizes);

  LayerForm form_;
  std::shared_ptr<PagePool> pool_;

 private:
  struct Head {
    PageList pages;
    PageList original;  // The first page as it was before Renumber, and how many of its entries last.
    size_t original_entries = 0;
    size_t size = 0;
    std::vector<uint16_t> channels = {};  // Of the keys in the short pages.
  };

  /// Some of a head's entries, wherever they live.
  LooseHead Copy(size_t head, SlotRange range) const;
  PagedHead Original(size_t head) const {
    return {form_.layout, heads_[head].original.data(), heads_[head].original_entries};
  }
  std::vector<Rewrite> RewritesOf(size_t head, const HeadEdit& edit) const;

  PageLayout paged_;
  std::vector<Head> heads_;
};

/// Owns a store. A copy is a fork.
struct LayerPtr : std::unique_ptr<LayerStore> {
  explicit LayerPtr(std::unique_ptr<LayerStore> store) : unique_ptr(std::move(store)) {}
  LayerPtr(const LayerPtr& other) : unique_ptr(other->Fork()) {}
  LayerPtr(LayerPtr&&) noexcept = default;
  LayerPtr& operator=(LayerPtr other) noexcept {
    swap(other);
    return *this;
  }
  ~LayerPtr() = default;
};

/// The layers [begin, end) of a cache, empty, each where its shape says.
std::vector<LayerPtr> MakeLayers(const CacheShape& shape, LayerRange range, const std::shared_ptr<PagePool>& pool);
/// The same for a full cache's tail, which may be on the host whatever its shape says.
std::vector<LayerPtr> MakeTail(const CacheShape& shape, bool is_on_host, const std::shared_ptr<PagePool>& pool);

size_t BytesOf(const std::vector<LayerPtr>& layers, bool only_host);

}  // namespace kvsift

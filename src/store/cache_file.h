// What a .kvs file holds, which docs/format.md describes.
#pragma once
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "documents/layout.h"
#include "kvsift/cache_file.h"
#include "runtime/templates/sequel.h"
#include "session/sequence.h"
#include "store/container.h"

namespace kvsift {

inline constexpr std::string_view kDocumentKind = "document";

/// What a file holds beside the sequence.
struct CacheLabel {
  std::string kind;
  std::string scope = {};  // What besides the compression decides the prompts that a conversation may serve.
  std::string name = {};   // In a store, the digest in its name.
  std::string note = {};   // The caller's own.
};

/// `file` is empty, and open for reading too. Without the full cache it is a *state*. Throws std::system_error.
void WriteCacheFile(std::FILE* file, const Sequence& sequence, const CacheLabel& label, bool with_full = true);
/// The same, to a new file in `folder` that has no name. Throws DiskError.
std::shared_ptr<std::FILE> WriteUnnamedCacheFile(const std::string& folder, const Sequence& sequence,
                                                 const CacheLabel& label, bool with_full = true);

/// Equal for two sequences that hold the same for the same tokens.
std::string CacheIdentity(const Plan& plan);

/// A file whose length and checksums are right. Everything throws InputError, or DamagedData if the bytes are at fault.
class CacheFile {
 public:
  /// `name` stands in errors.
  CacheFile(std::shared_ptr<std::FILE> file, std::string_view name, Checks checks = Checks::kAll);
  explicit CacheFile(const std::string& path, Checks checks = Checks::kAll);

  const std::shared_ptr<std::FILE>& file() const { return file_; }
  const CacheLabel& label() const { return label_; }
  /// Without `pieces` and `kept`.
  const CacheFileInfo& info() const { return info_; }
  size_t rewind_limit() const { return rewind_limit_; }
  bool has_logits() const { return has_logits_; }
  /// Throws InputError if it was compressed for one question, and so can answer no other.
  Ending ending() const;
  /// One that names no files counts as one file of this name.
  Layout LayoutAs(const std::string& name) const;

  void RequireMadeBy(const Model& model) const;
  CacheFileInfo Describe() const;
  /// Each token is a patch, or in the model's vocabulary.
  SavedText Text(const Model& model) const;
  /// `room` is as in Session::Load.
  Sequence Load(const Model& model, const Compression& room = {}) const;
  /// For a caller that has resolved the file's compression already. A state needs the `extents` of its full cache.
  Sequence Load(Plan plan, std::shared_ptr<Ledger> ledger, std::vector<Extent> extents = {}) const;

 private:
  void ParseHeader();
  /// Runs `read` on the sections, and names this file in its DamagedData. All but the text and the kept tokens need
  /// `shape`.
  template <typename Read>
  auto ReadSections(const CacheShape* shape, const Read& read) const;
  SavedText TextIn(const SectionReader& in, const Model* model) const;

  std::shared_ptr<std::FILE> file_;
  std::string name_;
  Container container_;
  CacheLabel label_;
  CacheFileInfo info_;
  std::vector<size_t> kv_heads_;
  size_t question_tokens_ = 0;
  size_t rewind_limit_ = 0;
  bool has_logits_ = false;
  bool lacks_full_ = false;
};

}  // namespace kvsift

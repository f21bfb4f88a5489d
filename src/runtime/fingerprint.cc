#include "runtime/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "platform/atomic_file.h"
#include "platform/folders.h"
#include "platform/posix.h"
#include "runtime/gguf_file.h"
#include "runtime/model_parts.h"

namespace kvsift {
namespace {

constexpr size_t kWholeDigits = 32;
/// A smaller file is hashed in a few milliseconds.
constexpr size_t kLeastRemembered = size_t{16} << 20;
/// Some file systems count time this coarsely, so a second write within it would leave the times as they were.
constexpr time_t kSettledSeconds = 2;

FileVersion TimesOf(const std::vector<std::string>& parts) {
  FileVersion times;
  for (const std::string& part : parts) {
    const FileVersion file = VersionOf(part);
    times = {times.content + file.content, times.status + file.status, times.bytes + file.bytes,
             std::max(times.changed, file.changed)};
  }
  times.status += times.content;
  return times;
}

[[noreturn]] void FailToIdentify(const std::string& path) {
  throw Error(Cat(Quote(path), " has changed or gone since it was loaded, so it cannot be identified. Load it again."));
}

class TensorReader {
 public:
  explicit TensorReader(const std::string& path) : path_(path), file_(path, std::ios::binary) {
    ggml_context* shapes = nullptr;
    gguf_ = OpenGguf(path, &shapes);
    shapes_.reset(shapes);
    if (!gguf_) FailToIdentify(path);
  }

  const gguf_context* gguf() const { return gguf_.get(); }

  /// Passes on each tensor's shape, with the reader at its start.
  void ForEach(const auto& visit) {
    ggml_tensor* tensor = ggml_get_first_tensor(shapes_.get());
    for (int64_t index = 0; tensor != nullptr; ++index, tensor = ggml_get_next_tensor(shapes_.get(), tensor)) {
      file_.seekg(static_cast<std::streamoff>(gguf_get_data_offset(gguf()) + gguf_get_tensor_offset(gguf(), index)));
      visit(*tensor);
    }
  }

  const std::string& Read(size_t bytes) {
    block_.resize(bytes);
    if (!file_.read(block_.data(), std::ssize(block_))) FailToIdentify(path_);
    return block_;
  }

 private:
  std::string path_;
  std::ifstream file_;
  gguf_context_ptr gguf_;
  ggml_context_ptr shapes_;
  std::string block_;
};

std::string DigestOfStarts(const std::vector<std::string>& parts) {
  constexpr size_t kSampleBytes = 4096;
  XXH64_hash_t hash = 0;
  for (const std::string& part : parts) {
    TensorReader reader(part);
    reader.ForEach([&](const ggml_tensor& tensor) {
      const std::string sample = Cat(reader.Read(std::min(ggml_nbytes(&tensor), kSampleBytes)), tensor.name, ' ',
                                     ggml_type_name(tensor.type), ' ', ggml_nbytes(&tensor));
      hash = XXH3_64bits_withSeed(sample.data(), sample.size(), hash);
    });
  }
  return Cat(std::hex, hash);
}

/// Any key that is not known to be a label counts.
std::string MetadataThatCounts(const gguf_context* all) {
  const gguf_context_ptr kept(gguf_init_empty());
  gguf_set_kv(kept.get(), all);
  for (int64_t index = 0; index < gguf_get_n_kv(all); ++index) {
    const std::string_view key = gguf_get_key(all, index);
    const auto starts = [&](const char* prefix) { return key.starts_with(prefix); };
    if (key != "general.architecture" &&
        std::ranges::any_of(std::array{"general.", "quantize.", "split.", "tokenizer.chat_template"}, starts))
      gguf_remove_key(kept.get(), key.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): it ends in a NUL.
  }
  std::string bytes(gguf_get_meta_size(kept.get()), '\0');
  gguf_get_meta_data(kept.get(), bytes.data());
  return bytes;
}

std::string DigestOfWhole(const std::vector<std::string>& parts) {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  std::string digests;
  for (const std::string& part : parts) {
    TensorReader reader(part);
    if (digests.empty()) digests = QuickDigest(MetadataThatCounts(reader.gguf()));
    reader.ForEach([&](const ggml_tensor& tensor) {
      digests += Cat(tensor.name, ' ', ggml_type_name(tensor.type));
      for (const int64_t extent : tensor.ne) digests += Cat(' ', extent);
      for (size_t done = 0; done < ggml_nbytes(&tensor); done += kBlockBytes)
        digests += QuickDigest(reader.Read(std::min(kBlockBytes, ggml_nbytes(&tensor) - done)));
    });
  }
  return QuickDigest(digests);
}

std::string RememberedDigest(const std::vector<std::string>& parts) {
  const FileVersion times = TimesOf(parts);
  if (times.bytes < kLeastRemembered || OwnCacheFolder().empty()) return DigestOfWhole(parts);
  const std::filesystem::path memo = OwnCacheFolder() / "fingerprints" / QuickDigest(parts[0]);
  const std::string key = QuickDigest(times.status);
  std::string saved_key;
  std::string digest;
  if (std::ifstream(memo) >> saved_key >> digest && saved_key == key && digest.size() == kWholeDigits) return digest;
  const bool is_settled = std::time(nullptr) - times.changed > kSettledSeconds;
  digest = DigestOfWhole(parts);
  try {
    if (is_settled && !MakePrivateFolder(memo.parent_path())) AtomicFile(memo).Commit(Cat(key, ' ', digest, '\n'));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is only hashed again.
  }
  return digest;
}

}  // namespace

Coverage CoverageOf(std::string_view fingerprint) {
  return fingerprint.substr(0, fingerprint.find('+')).size() < kWholeDigits ? Coverage::kTensorStarts
                                                                            : Coverage::kWhole;
}

Fingerprinter::Fingerprinter(const std::string& path) {
  std::error_code shown_by_loading;
  path_ = std::filesystem::absolute(path, shown_by_loading);
  loaded_version_ = TimesOf({path_}).content;
}

std::string Fingerprinter::Get(Coverage coverage) const {
  const std::scoped_lock lock(mutex_);
  std::string& known = coverage == Coverage::kWhole ? whole_ : starts_;
  if (!known.empty()) return known;
  const std::vector<std::string> parts = ModelParts(path_);
  std::string digest = coverage == Coverage::kWhole ? RememberedDigest(parts) : DigestOfStarts(parts);
  if (TimesOf({path_}).content != loaded_version_) FailToIdentify(path_);
  return known = std::move(digest);
}

}  // namespace kvsift

#pragma once
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace kvsift {

enum class Coverage : uint8_t {
  /// Every weight, and all metadata but names and chat templates. Another quantisation is another model.
  kWhole,
  /// Each tensor's name, type, size and first 4 KiB, as in the files that releases up to 0.2.0 saved.
  kTensorStarts,
};

/// Of a saved fingerprint, which may have more after a '+'.
Coverage CoverageOf(std::string_view fingerprint);

/// Tells GGUF files apart. Make it just before the file is loaded. Safe to use from several threads.
class Fingerprinter {
 public:
  explicit Fingerprinter(const std::string& path);

  /// A large file is read once, and then known by its path, size and times. Throws Error if the file has changed since
  /// it was loaded, for then its content is not the model's.
  std::string Get(Coverage coverage) const;

 private:
  std::string path_;
  std::string loaded_version_;
  mutable std::mutex mutex_;
  mutable std::string whole_;
  mutable std::string starts_;
};

}  // namespace kvsift

// FetchModel, and the layout of Hugging Face's cache.
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/atomic_file.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/strings.h"
#include "hub/hub_client.h"
#include "hub/model_files.h"
#include "kvsift/hub.h"

namespace kvsift {
namespace {

namespace fs = std::filesystem;

/// A download goes on after a broken connection, until this many tries in a row have brought nothing.
constexpr size_t kIdleTries = 2;

fs::path CacheRoot() {
  if (const auto root = Environment({"LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})) return *root;
  if (const auto home = Environment({"HF_HOME"})) return fs::path(*home) / "hub";
  if (const auto cache = Environment({"XDG_CACHE_HOME"})) return fs::path(*cache) / "huggingface/hub";
  if (const auto home = Environment({"HOME"})) return fs::path(*home) / ".cache/huggingface/hub";
  throw InputError("there is no home folder for its cache. Set HF_HUB_CACHE.");
}

bool IsNamePart(std::string_view part) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !part.empty() && part.front() != '.' && std::ranges::all_of(part, is_allowed);
}

File OpenForAppending(const fs::path& path) {
  fs::create_directories(path.parent_path());
  File file(std::fopen(path.c_str(), "a+b"));
  if (!file) throw fs::filesystem_error("open", path, {errno, std::generic_category()});
  return file;
}

class Fetch {
 public:
  Fetch(const HubModel& model, const DownloadProgress& on_progress)
      : model_(model),
        on_progress_(on_progress),
        repository_(model.repository.substr(0, model.repository.find(':'))),
        quant_(model.repository.substr(std::min(repository_.size() + 1, model.repository.size()))),
        client_(repository_, model.token) {
    const size_t slash = std::min(repository_.find('/'), repository_.size());
    const std::string user = repository_.substr(0, slash);
    const std::string name = repository_.substr(std::min(slash + 1, repository_.size()));
    if (!IsNamePart(user) || !IsNamePart(name)) throw InputError("name it as user/repo or user/repo:quant.");
    folder_ = CacheRoot() / Cat("models--", user, "--", name);
  }

  std::string Run() const {
    if (model_.offline) return FromCache();
    std::string commit;
    std::vector<HubFile> files;
    try {
      commit = client_.MainCommit();
      files = client_.Files(commit);
    } catch (const NetworkError& error) {
      try {
        return FromCache();
      } catch (const InputError&) {
        throw Error(Cat("the hub cannot be reached (", error.what(), "), and the cache has no copy."));
      }
    }
    return FromHub(commit, files);
  }

 private:
  /// The main branch's snapshot comes first, but an older one may hold a quant that it does not.
  std::string FromCache() const {
    std::string main;
    std::ifstream(folder_ / "refs/main") >> main;
    std::vector<fs::path> snapshots;
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", missing)) snapshots.push_back(entry);
    std::ranges::sort(snapshots, {}, [&](const fs::path& path) { return std::pair(path.filename() != main, path); });
    std::string fault = "it is not in the cache.";
    for (const fs::path& snapshot : snapshots) {
      std::vector<std::string> paths;
      for (const auto& entry : fs::recursive_directory_iterator(snapshot, missing)) {
        if (entry.is_regular_file()) paths.push_back(entry.path().lexically_relative(snapshot));
      }
      try {
        return snapshot / ChooseModelFiles(paths, quant_, model_.file).front();
      } catch (const InputError& error) {
        fault = Cat("in the cache, ", error.what());
      }
    }
    throw InputError(fault);
  }

  std::string FromHub(const std::string& commit, const std::vector<HubFile>& files) const {
    std::vector<std::string> paths(files.size());
    std::ranges::transform(files, paths.begin(), &HubFile::path);
    const std::vector<std::string> chosen = ChooseModelFiles(paths, quant_, model_.file);
    const fs::path snapshot = folder_ / "snapshots" / commit;
    bool has_changed = false;
    for (const std::string& path : chosen) {
      const HubFile& file = *std::ranges::find(files, path, &HubFile::path);
      if (std::error_code missing; fs::file_size(snapshot / path, missing) == file.bytes) continue;
      if (!IsHubId(file.id)) throw InputError(Cat("the hub hides the checksum of ", Quote(path), ". Set HF_TOKEN."));
      Place(commit, file, snapshot / path);
      has_changed = true;
    }
    if (has_changed) {
      fs::create_directories(folder_ / "refs");
      AtomicFile(folder_ / "refs/main").Commit(commit);
    }
    return snapshot / chosen.front();
  }

  void Place(const std::string& commit, const HubFile& file, const fs::path& link) const {
    // huggingface_hub takes the same lock, and resumes from the same partial file.
    const File lock = OpenForAppending(folder_.parent_path() / ".locks" / folder_.filename() / (file.id + ".lock"));
    flock(fileno(lock.get()), LOCK_EX);
    std::error_code fault;
    if (fs::file_size(link, fault) == file.bytes) return;
    const fs::path blob = folder_ / "blobs" / file.id;
    if (fs::file_size(blob, fault) != file.bytes) Download(commit, file, blob);
    fs::create_directories(link.parent_path());
    fs::remove(link);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, fault);
    if (fault) fs::rename(blob, link);
  }

  void Download(const std::string& commit, const HubFile& file, const fs::path& blob) const {
    const fs::path partial_path = blob.string() + ".incomplete";
    const File partial = OpenForAppending(partial_path);
    const auto report = [&](size_t done) {
      if (on_progress_) on_progress_(file.path, done, file.bytes);
    };
    size_t held = FileSize(partial.get());
    for (size_t idle = 1; held < file.bytes; ++idle) {
      std::string fault = "it ended early";
      try {
        client_.Download(commit, file, partial.get(), report);
      } catch (const NetworkError& error) {
        fault = error.what();
      }
      if (FileSize(partial.get()) > held) idle = 0;
      held = FileSize(partial.get());
      if (idle < kIdleTries) continue;
      throw Error(Cat("the download of ", Quote(file.path), " stopped at ", held, " of ", file.bytes, " bytes (", fault,
                      "). Run the command again to resume it."));
    }
    const ByteReader content(partial.get(), 0, held);
    if ((file.id.size() == 64 ? Sha256(content) : GitBlobId(content)) != file.id) {
      fs::remove(partial_path);
      throw Error(Cat("the checksum of ", Quote(file.path), " does not match, so the download was discarded."));
    }
    fsync(fileno(partial.get()));
    fs::rename(partial_path, blob);
  }

  const HubModel& model_;
  const DownloadProgress& on_progress_;
  std::string repository_;
  std::string quant_;
  HubClient client_;
  fs::path folder_;
};

}  // namespace

std::string FetchModel(const HubModel& model, const DownloadProgress& on_progress) {
  const std::string start = Cat("cannot get ", Quote(model.repository), ": ");
  try {
    return Fetch(model, on_progress).Run();
  } catch (const InputError& error) {
    throw InputError(start + error.what());
  } catch (const Error& error) {
    throw Error(start + error.what());
  } catch (const std::system_error& error) {
    throw Error(
        Cat(start, "the cache ", Quote(CacheRoot().string()), " cannot be written: ", error.code().message(), "."));
  }
}

}  // namespace kvsift

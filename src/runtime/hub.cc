// FetchModel: llama.cpp's choice of files and its downloads, with retries, checksums and errors that name the cause.
#include "kvsift/hub.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/digest.h"
#include "base/files.h"
#include "base/strings.h"
#include "common.h"
#include "download.h"
#include "kvsift/error.h"
#include "net/http.h"
#include "platform/atomic_file.h"
#include "platform/folders.h"
#include "platform/machine.h"
#include "runtime/backend.h"

namespace kvsift {
namespace {

namespace fs = std::filesystem;

/// A busy hub is asked again after 1, 2, 4, 8 and 16 seconds.
constexpr size_t kRetries = 5;

bool IsBusy(long status) { return status == 429 || status == 502 || status == 503 || status == 504; }

void WaitToRetry(size_t retry) { std::this_thread::sleep_for(std::chrono::seconds(1 << retry)); }

/// Where huggingface_hub looks, after `hf auth login`.
std::string TokenOf(const HubModel& model) {
  if (!model.token.empty()) return std::string(Trim(model.token));
  if (const auto token = Environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) return std::string(Trim(*token));
  const fs::path cache = Environment({"XDG_CACHE_HOME"}).value_or(Environment({"HOME"}).value_or("") + "/.cache");
  const fs::path home = Environment({"HF_HOME"}).value_or(cache / "huggingface");
  std::string token;
  std::ifstream(Environment({"HF_TOKEN_PATH"}).value_or(home / "token")) >> token;
  return token;
}

bool IsOffline(const HubModel& model) {
  const std::string value = Lowercase(Environment({"HF_HUB_OFFLINE"}).value_or(""));
  return model.offline || value == "1" || value == "true" || value == "yes" || value == "on";
}

class Progress final : public common_download_callback {
 public:
  Progress(const std::string& file, const DownloadProgress& report) : file_(file), report_(report) {}

  void on_start(const common_download_progress& /*now*/) override {}
  void on_done(const common_download_progress& now, bool /*is_whole*/) override { latest = now; }
  void on_update(const common_download_progress& now) override {
    if (report_ && now.total > 0) report_(file_, now.downloaded, now.total);
  }

  common_download_progress latest;

 private:
  const std::string& file_;
  const DownloadProgress& report_;
};

class Fetcher {
 public:
  Fetcher(const HubModel& model, const DownloadProgress& on_progress)
      : on_progress_(on_progress), repository_(model.repository.substr(0, model.repository.find(':'))) {
    wanted_.hf_repo = model.repository;
    wanted_.hf_file = model.file;
    options_.bearer_token = TokenOf(model);
    options_.offline = IsOffline(model);
    // llama.cpp reads the quant as a regular expression.
    const auto is_plain = [](unsigned char c) {
      return std::isalnum(c) != 0 || std::string_view("_-./:").find(c) != std::string_view::npos;
    };
    const fs::path lock = hf_cache::get_lock_path(repository_, std::string(40, '0'));
    if (lock.empty() || !std::ranges::all_of(model.repository, is_plain))
      throw InputError("name it as user/repo or user/repo:quant.");
    folder_ = hf_cache::get_cache_path() / lock.parent_path().filename();
    // llama.cpp's OpenSSL looks for certificates where it was built.
    if (const auto file = CertificatesFile(); file && file != Environment({"SSL_CERT_FILE"}))
      setenv("SSL_CERT_FILE", file->c_str(), 1);
  }

  std::string Run() const {
    std::string commit;
    std::ifstream(folder_ / "refs/main") >> commit;
    try {
      if (options_.offline) throw InputError("it is not in the cache.");
      return FromHub();
    } catch (const Error&) {
      // llama.cpp moves the branch before it has the files, which would hide those that it had.
      if (std::string now; !commit.empty() && std::ifstream(folder_ / "refs/main") >> now && now != commit)
        AtomicFile(folder_ / "refs/main").Commit(commit);
      if (std::string cached = FromCache(); !cached.empty()) return cached;
      throw;
    }
  }

  /// Where the hub is away, llama.cpp lists what the cache has.
  std::string Projector() const {
    common_download_opts options = options_;
    options.download_mmproj = true;
    const hf_cache::hf_file file = common_download_get_hf_plan(wanted_, options).mmproj;
    if (!file.path.empty()) Fetch(file);
    return file.final_path;
  }

 private:
  /// From the revision that was fetched last. Empty if that has no such file.
  std::string FromCache() const {
    const std::string path = common_download_resolve_path(wanted_.hf_repo, wanted_.hf_file);
    const auto is_there = [](const std::string& part) { return fs::exists(part); };
    return !path.empty() && std::ranges::all_of(common_download_get_all_parts(path), is_there) ? path : "";
  }

  [[noreturn]] void Fail(long status) const {
    if (status != 401 && status != 403 && status != 404)
      throw Error(Cat("the hub answered ", status, ", and the cache has no copy."));
    throw InputError(Cat("the hub answered ", status, ": it does not exist, or it is private or gated",
                         options_.bearer_token.empty() ? " and needs HF_TOKEN." : " and the token does not open it."));
  }

  /// llama.cpp only logs why it has no plan, so this asks the hub again. Returns if the hub is just busy.
  void ExplainMiss(bool may_retry) const {
    std::vector<std::string> choices;
    const hf_cache::hf_files files = hf_cache::get_repo_files(repository_, options_.bearer_token);
    for (const hf_cache::hf_file& file : files) {
      if (file.path.ends_with(".gguf")) choices.push_back(Quote(file.path));
    }
    if (!files.empty()) {
      // It may have been busy only the first time.
      if (may_retry && !common_download_get_hf_plan(wanted_, options_).model_files.empty()) return;
      throw InputError(choices.empty() ? "it has no GGUF model."
                                       : Cat("it has no such model, only ", Join(choices, ", "), "."));
    }
    HttpRequest request{.url = Cat(common_get_model_endpoint(), "api/models/", repository_, "/refs"),
                        .follows_redirects = true};
    if (!options_.bearer_token.empty()) request.headers.push_back("Authorization: Bearer " + options_.bearer_token);
    try {
      const HttpResponse response = Send(request);
      if (may_retry && (IsBusy(response.status) || response.is_success()) && IsCacheWritable()) return;
      if (!response.is_success()) Fail(response.status);
    } catch (const NetworkError& error) {
      throw Error(Cat("the hub cannot be reached (", error.what(), "), and the cache has no copy."));
    }
    throw Error(IsCacheWritable() ? "the hub does not list its files."
                                  : Cat("the cache ", Quote(folder_.parent_path().string()), " cannot be written."));
  }

  bool IsCacheWritable() const {
    std::error_code fault;
    fs::create_directories(folder_.parent_path(), fault);
    return !fault && !WhyNotWritable(folder_.parent_path());
  }

  std::string FromHub() const {
    common_download_hf_plan plan = common_download_get_hf_plan(wanted_, options_);
    for (size_t retry = 0; plan.model_files.empty(); ++retry) {
      if (!plan.preset.path.empty())
        throw InputError("it holds a preset for llama-server, which kvsift does not read.");
      ExplainMiss(retry < kRetries);
      WaitToRetry(retry);
      plan = common_download_get_hf_plan(wanted_, options_);
    }
    const std::vector<std::string> parts = common_download_get_all_parts(plan.primary.path);
    for (const std::string& part : parts) {
      const auto file = std::ranges::find(plan.model_files, part, &hf_cache::hf_file::path);
      if (file == plan.model_files.end()) throw InputError(Cat("it lacks ", Quote(part), "."));
      Fetch(*file);
    }
    return std::ranges::find(plan.model_files, parts.front(), &hf_cache::hf_file::path)->final_path;
  }

  void Fetch(const hf_cache::hf_file& file) const {
    if (fs::exists(file.final_path)) return;
    Download(file);
    hf_cache::finalize_file(file);
  }

  void Download(const hf_cache::hf_file& file) const {
    Progress progress(file.path, on_progress_);
    common_download_opts options = options_;
    options.callback = &progress;
    const std::string lock = hf_cache::get_lock_path(repository_, file.oid);
    const auto download = [&] {
      return common_download_file_single(file.url, file.local_path, options, true, lock, file.final_path);
    };
    int status = download();
    for (size_t retry = 0; IsBusy(status) && retry < kRetries; ++retry) {
      WaitToRetry(retry);
      status = download();
    }
    if (status >= 400) Fail(status);
    if (status < 0) {
      throw Error(Cat("the download of ", Quote(file.path), " stopped at ", progress.latest.downloaded, " of ",
                      progress.latest.total, " bytes. If the disk has room, run the command again to resume it."));
    }
    constexpr int kWasThere = 304;
    if (status != kWasThere) RequireChecksum(file);
  }

  static void RequireChecksum(const hf_cache::hf_file& file) {
    const File blob = OpenForReading(file.local_path, "download");
    const ByteReader content(blob.get(), 0, FileSize(blob.get()));
    if ((file.oid.size() == 64 ? Sha256(content) : GitBlobId(content)) == Lowercase(file.oid)) return;
    fs::remove(file.local_path);
    throw Error(Cat("the checksum of ", Quote(file.path), " does not match, so the download was discarded."));
  }

  const DownloadProgress& on_progress_;
  std::string repository_;
  common_params_model wanted_;
  common_download_opts options_;
  fs::path folder_;
};

std::string Get(const HubModel& model, const DownloadProgress& on_progress, std::string (Fetcher::*file)() const) {
  CpuDevice();  // It silences llama.cpp's log.
  const std::string start = Cat("cannot get ", Quote(model.repository), ": ");
  try {
    return (Fetcher(model, on_progress).*file)();
  } catch (const InputError& error) {
    throw InputError(start + error.what());
  } catch (const Error& error) {
    throw Error(start + error.what());
  } catch (const std::runtime_error& error) {
    throw Error(Cat(start, OneLine(error.what()), '.'));
  }
}

}  // namespace

std::string FetchModel(const HubModel& model, const DownloadProgress& on_progress) {
  return Get(model, on_progress, &Fetcher::Run);
}

std::string FetchProjector(const HubModel& model, const DownloadProgress& on_progress) {
  return Get(model, on_progress, &Fetcher::Projector);
}

}  // namespace kvsift

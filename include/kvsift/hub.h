#pragma once
#include <cstddef>
#include <functional>
#include <string>

namespace kvsift {

/// A GGUF model on Hugging Face.
struct HubModel {
  std::string repository;  ///< "user/repo", or "user/repo:quant". The default is Q4_K_M, Q8_0, or the first.
  std::string file;        ///< A path in the repository, in place of the quant.
  std::string token;       ///< Empty takes HF_TOKEN, or else the file that `hf auth login` writes.
  bool offline = false;    ///< Use only what is in the cache. HF_HUB_OFFLINE does the same.
};

using DownloadProgress = std::function<void(const std::string& file, size_t done, size_t total)>;

/// The model's path in the cache that llama.cpp and huggingface_hub share, after downloading what is missing there.
/// If the hub refuses or is away, the cached copy serves. Throws InputError if there is no such model, and else Error.
std::string FetchModel(const HubModel& model, const DownloadProgress& on_progress = {});
/// The same for the projector that goes with it, for images. Empty if it has none.
std::string FetchProjector(const HubModel& model, const DownloadProgress& on_progress = {});

}  // namespace kvsift

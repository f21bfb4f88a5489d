#include "runtime/backend.h"

#include <algorithm>
#include <filesystem>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "kernels/attend.h"
#include "kvsift/error.h"
#include "kvsift/system.h"
#include "llama.h"
#include "log.h"
#include "platform/posix.h"

namespace kvsift {
namespace {

thread_local std::string logged_error;

std::vector<std::string> GgmlFeatures() {
  const auto list = CpuFunction<std::remove_pointer_t<ggml_backend_get_features_t>>("ggml_backend_get_features");
  std::vector<std::string> names;
  for (const auto* feature = list(ggml_backend_dev_backend_reg(CpuDevice())); feature->name != nullptr; ++feature) {
    names.emplace_back(feature->name);
  }
  return names;
}

/// Where ggml's own library lies. Left to itself, ggml would load backends from the working folder too.
std::filesystem::path BackendFolder() {
  const std::string library = LibraryWith(ggml_version());
  if (library.empty()) throw Error("cannot find ggml's library.");
  return std::filesystem::absolute(library).parent_path();
}

ggml_backend_dev_t Start() {
  llama_log_set(KeepFirstError, nullptr);
  common_log_set_verbosity_thold(-1);
  if (ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) == nullptr) {
    ggml_backend_load_all_from_path(BackendFolder().c_str());
    // It would take large batches alone, and round them in its own way.
    if (ggml_backend_reg_t blas = ggml_backend_reg_by_name("BLAS")) ggml_backend_unload(blas);
  }
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) throw Error(Cat("ggml has no backend for this CPU in ", Quote(BackendFolder().string()), "."));
  llama_backend_init();
  return cpu;
}

}  // namespace

ggml_backend_dev_t CpuDevice() {
  static ggml_backend_dev_t cpu = Start();
  return cpu;
}

void KeepFirstError(ggml_log_level level, const char* text, void* /*unused*/) {
  if (level == GGML_LOG_LEVEL_ERROR && logged_error.empty()) logged_error = text;
}

std::string TakeLoggedError() {
  std::string line(Trim(std::exchange(logged_error, {})));
  // The log names the C function first, which tells a user nothing.
  if (const size_t colon = line.find(": "); colon < line.find(' ')) line.erase(0, colon + 2);
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  return line;
}

std::string DeviceName(ggml_backend_dev_t device) {
  return Cat(ggml_backend_dev_name(device), " (", ggml_backend_dev_description(device), ")");
}

void* CpuFunctionAddress(const char* name) {
  void* address = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(CpuDevice()), name);
  if (address == nullptr) throw Error(Cat("the linked ggml lacks ", name, "."));
  return address;
}

const char* Version() { return KVSIFT_VERSION; }

SystemInfo DescribeSystem() {
  const std::vector<std::string> features = GgmlFeatures();
  const std::string kernels = KernelTarget();
  return {kernels, Join(features, " "), !kernels.starts_with("AVX") || std::ranges::count(features, "AVX2") > 0};
}

void SetFatalErrorHandler(void (*handler)(const char* message)) {
  static void (*given)(const char*) = nullptr;
  given = handler;
  // CUDA logs its error, and then stops with no more than "CUDA error".
  const ggml_abort_callback_t with_cause = [](const char* message) {
    const std::string cause = TakeLoggedError();
    given(cause.empty() ? message : Cat(cause, "; ", message).c_str());
  };
  ggml_set_abort_callback(handler != nullptr ? with_cause : nullptr);
}

}  // namespace kvsift

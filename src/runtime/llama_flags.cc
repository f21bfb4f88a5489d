#include "runtime/llama_flags.h"

#include <algorithm>
#include <set>

#include "arg.h"
#include "base/digest.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/system.h"
#include "runtime/backend.h"

namespace kvsift {
namespace {

bool ChangesResults(std::string_view name) {
  return name.starts_with("--rope-") || name.starts_with("--yarn-") || name == "--override-kv";
}

bool IsForModel(const common_arg& flag) {
  static const std::set<std::string_view> placing = {
      "--load-mode",       "--lazy-mode", "--repack",     "--no-host",    "--check-tensors",
      "--tensor-split",    "--main-gpu",  "--cpu-moe",    "--n-cpu-moe",  "--n-cpu-ffn",
      "--override-tensor", "--device",    "--split-mode", "--kv-offload", "--op-offload"};
  return ChangesResults(flag.args.back()) || placing.contains(flag.args.back());
}

std::vector<common_arg> ServerFlags(common_params& params) {
  // Or llama.cpp would look for backends in the working folder.
  CpuDevice();
  return common_params_parser_init(params, LLAMA_EXAMPLE_SERVER).options;
}

bool HasName(const std::vector<const char*>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

void Obey(const common_arg& flag, const std::string& name, const std::string& value, common_params& params) try {
  if (flag.handler_void != nullptr) flag.handler_void(params);
  if (flag.handler_bool != nullptr) flag.handler_bool(params, HasName(flag.args, name));
  if (flag.handler_int != nullptr) flag.handler_int(params, std::stoi(value));
  if (flag.handler_string != nullptr) flag.handler_string(params, value);
} catch (const std::exception& error) {
  throw InputError(Cat(name, " cannot be ", Quote(value), " (", LastLine(error.what()), ")."));
}

}  // namespace

std::vector<StockFlag> LlamaServerFlags() {
  common_params params;
  std::vector<StockFlag> flags;
  for (const common_arg& flag : ServerFlags(params)) {
    flags.push_back({{flag.args.begin(), flag.args.end()},
                     {flag.args_neg.begin(), flag.args_neg.end()},
                     (flag.value_hint != nullptr ? 1U : 0U) + (flag.value_hint_2 != nullptr ? 1U : 0U),
                     flag.env != nullptr ? flag.env : "",
                     IsForModel(flag)});
  }
  return flags;
}

LlamaFlags::LlamaFlags(const ModelOptions& options) {
  if (options.llama_flags.empty()) return;
  params_ = std::make_shared<common_params>();
  const std::vector<common_arg> known = ServerFlags(*params_);
  std::string changes;
  for (const auto& [name, value] : options.llama_flags) {
    const auto flag = std::ranges::find_if(known, [&wanted = name](const common_arg& one) {
      return HasName(one.args, wanted) || HasName(one.args_neg, wanted);
    });
    if (flag == known.end() || !IsForModel(*flag))
      throw InputError(Cat(Quote(name), " is not a flag that kvsift can pass on to llama.cpp."));
    Obey(*flag, name, value, *params_);
    if (ChangesResults(flag->args.back())) changes += Cat(flag->args.back(), ' ', value, '\n');
  }
  // An empty item ends each list.
  if (!params_->kv_overrides.empty()) params_->kv_overrides.emplace_back();
  if (!params_->tensor_buft_overrides.empty()) params_->tensor_buft_overrides.emplace_back();
  if (!changes.empty()) fingerprint_ = "+flags-" + QuickDigest(changes).substr(0, 16);
}

llama_model_params LlamaFlags::ForModel() const {
  return params_ ? common_model_params_to_llama(*params_) : llama_model_default_params();
}

llama_context_params LlamaFlags::ForContext() const {
  llama_context_params params = llama_context_default_params();
  if (!params_) return params;
  params.offload_kqv = !params_->no_kv_offload;
  params.op_offload = !params_->no_op_offload;
  params.rope_scaling_type = params_->rope_scaling_type;
  params.rope_freq_base = params_->rope_freq_base;
  params.rope_freq_scale = params_->rope_freq_scale;
  params.yarn_ext_factor = params_->yarn_ext_factor;
  params.yarn_attn_factor = params_->yarn_attn_factor;
  params.yarn_beta_fast = params_->yarn_beta_fast;
  params.yarn_beta_slow = params_->yarn_beta_slow;
  params.yarn_orig_ctx = params_->yarn_orig_ctx;
  return params;
}

}  // namespace kvsift

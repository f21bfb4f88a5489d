#include "runtime/rope_survey.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "ggml-backend.h"

namespace kvsift {
namespace {

/// The `op_params` of GGML_OP_ROPE.
struct RopeParams {
  int32_t unused_past;
  int32_t dimensions;
  int32_t mode;
  int32_t unused_context;
  int32_t original_context;
  float base;
  float scale;
  float yarn_mix;
  float magnitude;  // The keys carry it already, and a rotation keeps it.
  float yarn_beta_fast;
  float yarn_beta_slow;
  std::array<int32_t, GGML_MROPE_SECTIONS> sections;
};

/// A text token has its position on three of the four axes, and 0 on the last.
bool IsOnLastAxis(const RopeParams& params, size_t pair) {
  if (params.mode != GGML_ROPE_TYPE_MROPE && params.mode != GGML_ROPE_TYPE_IMROPE) return false;
  const auto& sections = params.sections;
  const int32_t used = sections[0] + sections[1] + sections[2];
  const int32_t sector = static_cast<int32_t>(pair) % (used + sections[3]);
  return params.mode == GGML_ROPE_TYPE_MROPE ? sector >= used : sector >= 3 * sections.at(sector % 3);
}

std::vector<double> Frequencies(const RopeParams& params, const ggml_tensor* factors) {
  std::vector<float> divisors(params.dimensions / 2, 1);
  if (factors != nullptr) ggml_backend_tensor_get(factors, divisors.data(), 0, divisors.size() * sizeof(float));
  std::array<float, 2> ramp{};
  if (params.yarn_mix != 0) {
    ggml_rope_yarn_corr_dims(params.dimensions, params.original_context, params.base, params.yarn_beta_fast,
                             params.yarn_beta_slow, ramp.data());
  }
  // Rounded to a float as in ggml, whose angles these must match at large positions.
  const float step = std::pow(params.base, -2.0F / static_cast<float>(params.dimensions));
  std::vector<double> frequencies(divisors.size());
  for (size_t pair = 0; pair < divisors.size(); ++pair) {
    if (IsOnLastAxis(params, pair)) continue;
    const auto index = static_cast<double>(pair);
    // YaRN leaves the fast pairs unscaled, scales the slow ones, and blends those between.
    const double unscaled =
        params.yarn_mix * std::clamp(1 - (index - ramp[0]) / std::max(0.001F, ramp[1] - ramp[0]), 0.0, 1.0);
    frequencies[pair] = std::pow(step, index) / divisors[pair] * std::lerp(params.scale, 1.0, unscaled);
  }
  return frequencies;
}

}  // namespace

std::optional<Rope> RopeOfKeys(const ggml_tensor& store, size_t key_size) {
  const ggml_tensor* node = store.src[0];
  while ((node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE) &&
         ggml_nelements(node) == ggml_nelements(node->src[0])) {
    node = node->src[0];
  }
  size_t offset = 0;
  // A latent key is its value, and then the channels that turn.
  if (node->op == GGML_OP_CONCAT && node->src[0]->op != GGML_OP_ROPE) {
    offset = node->src[0]->ne[0];
    node = node->src[1];
  }
  if (node->op != GGML_OP_ROPE || offset + node->ne[0] != key_size) return std::nullopt;
  RopeParams params{};
  std::memcpy(&params, node->op_params, sizeof params);
  constexpr std::array kKnown = {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX, GGML_ROPE_TYPE_MROPE,
                                 GGML_ROPE_TYPE_IMROPE};
  if (std::ranges::count(kKnown, params.mode) == 0) return std::nullopt;
  return Rope{Frequencies(params, node->src[2]), params.mode != GGML_ROPE_TYPE_NORMAL, offset};
}

}  // namespace kvsift

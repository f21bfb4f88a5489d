#include "runtime/rope_survey.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "ggml-backend.h"

namespace kvsift {
namespace {

/// The `op_params` of GGML_OP_ROPE.
struct RopeParams {
  int32_t unused_past;
  int32_t dimensions;
  int32_t mode;
  int32_t has_fractional_ramp;
  int32_t original_context;
  float base;
  float scale;
  float yarn_mix;
  float magnitude;  // The keys carry it already, and a rotation keeps it.
  float yarn_beta_fast;
  float yarn_beta_slow;
  std::array<int32_t, GGML_MROPE_SECTIONS> sections;
  int32_t first_channel;
};
static_assert(sizeof(RopeParams) == GGML_MAX_OP_PARAMS, "ggml's RoPE has gained a parameter");

/// A text token has its position on three of the four axes, and 0 on the last.
bool IsOnLastAxis(const RopeParams& params, size_t pair) {
  if (params.mode != GGML_ROPE_TYPE_MROPE && params.mode != GGML_ROPE_TYPE_IMROPE) return false;
  const auto& sections = params.sections;
  const int32_t used = sections[0] + sections[1] + sections[2];
  const int32_t sector = static_cast<int32_t>(pair) % (used + sections[3]);
  return params.mode == GGML_ROPE_TYPE_MROPE ? sector >= used : sector >= 3 * sections.at(sector % 3);
}

/// The pairs between which YaRN blends: those that turn so many times over the original context.
std::array<float, 2> YarnRamp(const RopeParams& params) {
  const auto dimensions = static_cast<float>(params.dimensions);
  const auto pair_of = [&](float turns) {
    const float wavelength = static_cast<float>(params.original_context) / turns;
    return dimensions / 2 * std::log(wavelength / (2 * std::numbers::pi_v<float>)) / std::log(params.base);
  };
  const float fast = pair_of(params.yarn_beta_fast);
  const float slow = pair_of(params.yarn_beta_slow);
  const bool is_whole = params.has_fractional_ramp == 0;
  return {std::max(0.0F, is_whole ? std::floor(fast) : fast),
          std::min(dimensions - 1, is_whole ? std::ceil(slow) : slow)};
}

std::vector<double> Frequencies(const RopeParams& params, const ggml_tensor* factors) {
  std::vector<float> divisors(params.dimensions / 2, 1);
  if (factors != nullptr) ggml_backend_tensor_get(factors, divisors.data(), 0, divisors.size() * sizeof(float));
  const std::array<float, 2> ramp = params.yarn_mix != 0 ? YarnRamp(params) : std::array<float, 2>();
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

const ggml_tensor* BeforeViews(const ggml_tensor* node) {
  while ((node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE) &&
         ggml_nelements(node) == ggml_nelements(node->src[0])) {
    node = node->src[0];
  }
  return node;
}

}  // namespace

std::optional<Rope> RopeOfKeys(const ggml_tensor& store, size_t key_size) {
  const ggml_tensor* node = BeforeViews(store.src[0]);
  // A norm with no weights only scales a key, and a rotation keeps its length.
  if (node->op == GGML_OP_RMS_NORM) node = node->src[0];
  size_t offset = 0;
  // A latent key is its value, and then the channels that turn.
  if (node->op == GGML_OP_CONCAT && node->src[0]->op != GGML_OP_ROPE) {
    offset = node->src[0]->ne[0];
    node = node->src[1];
  }
  if (node->op != GGML_OP_ROPE || offset + node->ne[0] != key_size) return std::nullopt;
  if (BeforeViews(node->src[0])->op == GGML_OP_ROPE) return std::nullopt;
  RopeParams params{};
  std::memcpy(&params, node->op_params, sizeof params);
  constexpr std::array kKnown = {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX, GGML_ROPE_TYPE_MROPE,
                                 GGML_ROPE_TYPE_IMROPE};
  if (std::ranges::count(kKnown, params.mode) == 0) return std::nullopt;
  return Rope{Frequencies(params, node->src[2]), params.mode != GGML_ROPE_TYPE_NORMAL, offset + params.first_channel};
}

}  // namespace kvsift

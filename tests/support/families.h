#pragma once
#include <gtest/gtest.h>

#include <string>

/// Runs a suite on the models of tools/model_families.py, whose windows have 96 tokens. `make test` takes a plain, a
/// sliding and a hybrid one, and one with experts.
#define KVSIFT_FOR_EACH_FAMILY(suite)                                                                            \
  INSTANTIATE_TEST_SUITE_P(Each, suite, testing::Values("llama3", "gemma3", "qwen35", "gpt_oss"),                \
                           [](const auto& name) { return name.param; });                                         \
  INSTANTIATE_TEST_SUITE_P(Slow, suite,                                                                          \
                           testing::Values("mistral", "qwen2", "qwen2vl", "qwen3", "qwen3moe", "phi3", "gemma2", \
                                           "smollm3", "lfm2", "deepseek2", "alibi", "gemma4", "gemma4_unshared", \
                                           "llama4", "glm4", "glm4moe", "lfm3", "mamba_hybrid"),                 \
                           [](const auto& name) { return name.param; })

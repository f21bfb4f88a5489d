#pragma once
#include <string>
#include <vector>

namespace kvsift {

/// The models of tools/model_families.py. Their windows have 96 tokens.
inline std::vector<std::string> Families() {
  return {"llama3",          "mistral", "qwen2",   "qwen2vl", "qwen3",  "qwen3moe",    "phi3",  "gemma2",
          "gemma3",          "gpt_oss", "smollm3", "lfm2",    "qwen35", "deepseek2",   "alibi", "gemma4",
          "gemma4_unshared", "llama4",  "glm4",    "glm4moe", "lfm3",   "mamba_hybrid"};
}

}  // namespace kvsift

#pragma once
#include "llama.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {

/// A model of tools/model_families.py, as llama.cpp quantises it.
struct QuantizedFamily : TemporaryFile {
  QuantizedFamily(const std::string& family, llama_ftype type) : TemporaryFile(family + ".gguf", "") {
    TinyModel();  // It quiets llama.cpp's log.
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = type;
    params.nthread = 1;
    EXPECT_EQ(llama_model_quantize(FamilyPath(family).c_str(), path.c_str(), &params), 0);
  }
};

}  // namespace kvsift

#pragma once
#include <string>

namespace kvsift {

/// Tells models apart by the name, type, size and first 4 KiB of each tensor in a GGUF file. Metadata such as the
/// chat template does not count, so editing it keeps side files valid; another quantisation is another model.
std::string Fingerprint(const std::string& path);

}  // namespace kvsift

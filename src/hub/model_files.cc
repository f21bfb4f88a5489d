#include "hub/model_files.h"

#include <algorithm>
#include <cctype>
#include <iomanip>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr std::string_view kSplitPattern = "-00000-of-00000.gguf";

/// Both are 1 for a file that is not split.
struct Part {
  std::string stem;
  size_t number = 1;
  size_t count = 1;
};

Part PartOf(const std::string& path) {
  if (path.size() < kSplitPattern.size()) return {};
  const std::string end = path.substr(path.size() - kSplitPattern.size());
  const auto fits = [](unsigned char letter, unsigned char wanted) {
    return wanted == '0' ? std::isdigit(letter) != 0 : letter == wanted;
  };
  if (!std::ranges::equal(end, kSplitPattern, fits)) return {};
  return {path.substr(0, path.size() - end.size()), std::stoul(end.substr(1, 5)), std::stoul(end.substr(10, 5))};
}

bool StartsModel(const std::string& path) {
  const std::string name = Lowercase(path.substr(path.rfind('/') + 1));
  const auto mentions = [&](const char* word) { return name.find(word) != std::string::npos; };
  return name.ends_with(".gguf") && !mentions("mmproj") && !mentions("imatrix") && PartOf(path).number == 1;
}

/// As a whole word, so that F16 does not find BF16, nor Q4_K Q4_K_M.
bool HasQuant(const std::string& path, const std::string& quant) {
  const std::string name = '/' + Lowercase(path);
  const std::string word = Lowercase(quant);
  for (size_t at = name.find(word, 1); at != std::string::npos; at = name.find(word, at + 1)) {
    const char next = name[at + word.size()];
    if (std::isalnum(static_cast<unsigned char>(name[at - 1])) == 0 && (next == '.' || next == '-')) return true;
  }
  return false;
}

std::string FirstFile(const std::vector<std::string>& paths, const std::string& quant, const std::string& file) {
  if (!file.empty() && std::ranges::count(paths, file) > 0) return file;
  std::vector<std::string> models;
  std::ranges::copy_if(paths, std::back_inserter(models), StartsModel);
  if (models.empty()) throw InputError("it has no GGUF model.");
  const auto found = std::ranges::find_if(
      models, [&](const std::string& path) { return HasQuant(path, quant.empty() ? "Q4_K_M" : quant); });
  if (file.empty() && found != models.end()) return *found;
  if (file.empty() && quant.empty()) return models.front();
  std::ranges::transform(models, models.begin(), Quote);
  throw InputError(Cat("it has no ", Quote(file.empty() ? quant : file), ", only ", Join(models, ", "), "."));
}

}  // namespace

std::vector<std::string> ChooseModelFiles(std::vector<std::string> paths, const std::string& quant,
                                          const std::string& file) {
  std::ranges::sort(paths);
  const std::string first = FirstFile(paths, quant, file);
  const Part part = PartOf(first);
  if (part.count <= 1) return {first};
  std::vector<std::string> parts;
  for (size_t number = 1; number <= part.count; ++number) {
    parts.push_back(
        Cat(part.stem, std::setfill('0'), '-', std::setw(5), number, "-of-", std::setw(5), part.count, ".gguf"));
    if (!std::ranges::binary_search(paths, parts.back())) throw InputError(Cat("it lacks ", Quote(parts.back()), "."));
  }
  return parts;
}

}  // namespace kvsift

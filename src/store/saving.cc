// The public ways to and from a .kvs file.
#include "base/atomic_file.h"
#include "base/strings.h"
#include "kvsift/document.h"
#include "store/cache_file.h"

namespace kvsift {
namespace {

constexpr const char* kDocument = "document";

}  // namespace

void Session::Save(const std::string& path) const {
  AtomicFile(path).Commit([&](std::FILE* file) { WriteCacheFile(file, *sequence_, {"session"}); });
}

Session Session::Load(const Model& model, const std::string& path) {
  return Session(std::make_unique<Sequence>(CacheFile(path).Load(model)));
}

void Document::Save(const std::string& path, const Observer& observer) {
  if (ReadsPerQuestion()) {
    throw InputError(Cat(session_.stats().method, " compresses only once it has a question, so its cache cannot be ",
                         "saved for others. Use another --method."));
  }
  const AtomicFile output(path);
  Read(observer);
  output.Commit([&](std::FILE* file) { WriteCacheFile(file, *session_.sequence_, {kDocument}); });
}

Document Document::Load(const Model& model, const std::string& path, std::string_view answer_prefix) {
  const CacheFile file(path);
  if (file.label().kind != kDocument || file.info().stats.saw_question) {
    throw InputError(
        Cat(Quote(path), " holds a ", Quote(file.label().kind), ", not a document. Make one with `kvsift compress`."));
  }
  return {Session(std::make_unique<Sequence>(file.Load(model))), answer_prefix};
}

CacheFileInfo InspectCacheFile(const std::string& path) { return CacheFile(path).Describe(); }

}  // namespace kvsift

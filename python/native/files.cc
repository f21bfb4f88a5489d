#include "bindings.h"

namespace kvsift::python {
namespace {

/// A file's name need not be UTF-8.
nb::str NameOf(const std::string& name) {
  return nb::steal<nb::str>(PyUnicode_DecodeFSDefaultAndSize(name.data(), std::ssize(name)));
}

nb::str TextOf(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

std::optional<size_t> Counted(size_t number) { return number > 0 ? std::optional(number) : std::nullopt; }

}  // namespace

void BindFiles(nb::module_& module) {
  Record<TextFile>(module, "TextFile", "A file as text.")
      .def_prop_ro("name", [](const TextFile& self) { return NameOf(self.name); })
      .def_ro("text", &TextFile::text)
      .def_ro("warnings", &TextFile::warnings);

  Record<SkippedFile>(module, "SkippedFile", "What was left out of a folder.")
      .def_prop_ro("name", [](const SkippedFile& self) { return NameOf(self.name); })
      .def_ro("reason", &SkippedFile::reason);

  Record<Files>(module, "Files", "What read_files found.")
      .def_ro("read", &Files::read)
      .def_ro("skipped", &Files::skipped)
      .def_ro("warnings", &Files::warnings)
      .def("text", &Files::Text, "As the model gets them.");

  Record<Source>(module, "Source", "A passage that an answer drew on.")
      .def_prop_ro("file", [](const Source& self) { return NameOf(self.file); })
      .def_ro("line", &Source::line)
      .def_prop_ro("page", [](const Source& self) { return Counted(self.page); })
      .def_prop_ro("text", [](const Source& self) { return TextOf(self.text); })
      .def_prop_ro("place", [](const Source& self) { return TextOf(self.Place()); })
      .def_ro("share", &Source::share);

  Record<Estimate>(module, "Estimate", "What a document will take once it is read.")
      .def_ro("tokens", &Estimate::tokens)
      .def_ro("unread_tokens", &Estimate::unread_tokens)
      .def_ro("memory_bytes", &Estimate::memory_bytes)
      .def_ro("disk_bytes", &Estimate::disk_bytes)
      .def_ro("seconds", &Estimate::seconds)
      .def_ro("is_dated", &Estimate::is_dated);

  Record<ShelvedCache>(module, "ShelvedCache", "A cache on a shelf.")
      .def_prop_ro("path", [](const ShelvedCache& self) { return NameOf(self.path); })
      .def_ro("bytes", &ShelvedCache::bytes)
      .def_ro("last_used", &ShelvedCache::last_used)
      .def_ro("model", &ShelvedCache::model)
      .def_ro("method", &ShelvedCache::method)
      .def_ro("tokens", &ShelvedCache::tokens)
      .def_ro("files", &ShelvedCache::files);

  const auto make_shelf = [](Shelf* self, const std::optional<Path>& folder, size_t bytes) {
    new (self) Shelf{folder ? std::filesystem::absolute(*folder).string() : "", bytes};
  };
  Record<Shelf>(module, "Shelf",
                "A folder that keeps the caches of documents; by default the one that `kvsift ask` uses.")
      .def("__init__", make_shelf, nb::arg("folder") = nb::none(), nb::arg("bytes") = Shelf().bytes)
      .def_prop_ro("folder", [](const Shelf& self) { return NameOf(self.Path()); })
      .def_ro("bytes", &Shelf::bytes)
      .def("list", &Shelf::List, WithoutGil(), "The latest first.")
      .def("clear", &Shelf::Clear, WithoutGil(), "Returns the bytes freed.");

  nb::class_<CitedAnswer>(module, "CitedAnswer").def(nb::init<std::string, std::string, std::vector<Source>>());
  const auto read = [](const std::vector<Path>& paths, std::vector<std::string> include,
                       std::vector<std::string> exclude, const std::string& encoding, const Watcher& on) {
    return ReadFiles(std::vector<std::string>(paths.begin(), paths.end()), {std::move(include), std::move(exclude)},
                     on.stop, encoding);
  };
  module.def("read_files", read, WithoutGil());
}

}  // namespace kvsift::python

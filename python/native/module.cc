#include "bindings.h"

namespace kvsift::python {
namespace {

// A later translator is tried first, so each error follows its base.
void BindErrors(nb::module_& module) {
  const nb::exception<Error> error(module, "Error");
  const nb::exception<InputError> input(module, "InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<UnsupportedModel> unsupported(module, "UnsupportedModel", input);
  const nb::exception<ContextOverflow> overflow(module, "ContextOverflow", input);
  const nb::exception<MemoryError> memory(module, "OutOfMemory", error);
  const nb::exception<DiskError> disk(module, "DiskError", error);
  const nb::exception<Cancelled> cancelled(module, "Cancelled", error);
}

std::string Fetch(const std::string& repository, const std::string& file, const std::string& token, bool offline) {
  return FetchModel({repository, file, token, offline}, [](const std::string& /*file*/, size_t, size_t) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native, module) {
  // Registered scorers live as long as the process, with all that they refer to.
  nb::set_leak_warnings(false);
  BindErrors(module);
  BindOptions(module);
  BindResults(module);
  BindFiles(module);
  BindSessions(module);
  BindMethods(module);
  BindEvaluation(module);
  module.def("version", Version);
  module.def("parse_bytes", ParseBytes);
  module.def("fetch_model", Fetch, WithoutGil());
  module.def(
      "read_text", [](const Path& path) { return ReadTextFile(path); }, WithoutGil(), nb::arg("path"),
      "Reads a UTF-8 file as the command does: without a byte-order mark, and with plain line ends.");
  module.def(
      "inspect", [](const Path& path) -> KeptMap { return InspectCacheFile(path); }, WithoutGil(), nb::arg("path"),
      "What a .kvs file kept. It needs no model.");
}

}  // namespace kvsift::python

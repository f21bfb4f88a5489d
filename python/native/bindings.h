// kvsift._native has the public C++ interface as it is. python/kvsift gives it Python's manners.
#pragma once
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kvsift/kvsift.h"

namespace kvsift::python {

namespace nb = nanobind;
using Path = std::filesystem::path;

/// Any call that uses the model needs this, however short: it may wait for a pass whose scorer waits for the GIL.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// An observer that Python can cancel.
struct Watcher : Observer {
  Watcher() { stop = source.get_token(); }

  std::stop_source source;
};

/// A class that prints as its properties.
template <typename T>
nb::class_<T> Record(nb::module_& module, const char* name, const char* help) {
  return nb::class_<T>(module, name, help).def("__repr__", [name](nb::handle self) {
    std::string fields;
    const nb::object members = self.type().attr("__dict__");
    for (const nb::handle key : members) {
      if (!nb::isinstance(members[key], nb::handle(&PyProperty_Type))) continue;
      fields += nb::str("{}{}={!r}").format(fields.empty() ? "" : ", ", key, self.attr(key)).c_str();
    }
    return std::string(name) + '(' + fields + ')';
  });
}

/// A page within a notebook's, where its styles cannot reach the rest.
std::string Framed(const std::string& page);

void BindOptions(nb::module_& module);
void BindResults(nb::module_& module);
void BindFiles(nb::module_& module);
void BindSessions(nb::module_& module);
void BindMethods(nb::module_& module);
void BindEvaluation(nb::module_& module);

}  // namespace kvsift::python

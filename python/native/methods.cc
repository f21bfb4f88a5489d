#include "bindings.h"

namespace kvsift::python {
namespace {

template <typename T>
nb::ndarray<nb::numpy, T> ViewOf(std::vector<T>& items, std::initializer_list<size_t> shape) {
  // So that even an empty one has an address.
  items.reserve(1);
  return {items.data(), shape};
}

template <typename T>
auto PerEntry(std::vector<T> HeadData::* field) {
  return [field](HeadData& self) { return ViewOf(self.*field, {(self.*field).size()}); };
}

auto RowPerEntry(std::vector<float> HeadData::* field, size_t HeadData::* width) {
  return [=](HeadData& self) { return ViewOf(self.*field, {(self.*field).size() / self.*width, self.*width}); };
}

nb::ndarray<nb::numpy, float> QueriesOf(HeadData& self) {
  return ViewOf(self.queries, {self.queries.size() / (self.group * self.key_size), self.group, self.key_size});
}

void Register(CustomScorer scorer, const nb::callable& function) {
  // It is never released: sessions may hold it until the interpreter has gone.
  scorer.score = [kept = function.inc_ref()](HeadData head) {
    const nb::gil_scoped_acquire gil;
    const auto scores = nb::cast<nb::ndarray<const float, nb::ndim<1>, nb::c_contig>>(kept(std::move(head)));
    return std::vector<float>(scores.data(), scores.data() + scores.size());
  };
  RegisterScorer(scorer);
}

}  // namespace

void BindMethods(nb::module_& module) {
  nb::class_<ParameterInfo>(module, "ParameterInfo")
      .def_ro("name", &ParameterInfo::name)
      .def_ro("summary", &ParameterInfo::summary)
      .def_ro("accepts", &ParameterInfo::accepts)
      .def_ro("default_value", &ParameterInfo::default_value);
  nb::class_<MethodInfo>(module, "MethodInfo")
      .def_ro("name", &MethodInfo::name)
      .def_ro("class_name", &MethodInfo::class_name)
      .def_ro("summary", &MethodInfo::summary)
      .def_ro("parameters", &MethodInfo::parameters);
  module.def("list_methods", ListMethods);

  // An array keeps its head alive, so a scorer may hold on to one.
  nb::class_<HeadData>(module, "HeadData")
      .def_ro("layer", &HeadData::layer)
      .def_ro("head", &HeadData::head)
      .def_ro("tokens_seen", &HeadData::tokens_seen)
      .def_ro("parameters", &HeadData::parameters)
      .def_prop_ro("tokens", PerEntry(&HeadData::tokens))
      .def_prop_ro("positions", PerEntry(&HeadData::positions))
      .def_prop_ro("keys", RowPerEntry(&HeadData::keys, &HeadData::key_size))
      .def_prop_ro("values", RowPerEntry(&HeadData::values, &HeadData::value_size))
      .def_prop_ro("queries", QueriesOf)
      .def_prop_ro("attention", PerEntry(&HeadData::attention))
      .def_prop_ro("mass", PerEntry(&HeadData::mass));
  nb::class_<CustomScorer>(module, "CustomScorer")
      .def(nb::init())
      .def_rw("name", &CustomScorer::name)
      .def_rw("summary", &CustomScorer::summary)
      .def_rw("reads_keys", &CustomScorer::reads_keys)
      .def_rw("reads_values", &CustomScorer::reads_values)
      .def_rw("reads_queries", &CustomScorer::reads_queries)
      .def_rw("reads_attention", &CustomScorer::reads_attention)
      .def_rw("reads_mass", &CustomScorer::reads_mass)
      .def_rw("parameters", &CustomScorer::parameters)
      .def_rw("window", &CustomScorer::window)
      .def_rw("sinks", &CustomScorer::sinks)
      .def_rw("recent", &CustomScorer::recent)
      .def_rw("skip_layers", &CustomScorer::skip_layers)
      .def("register", Register,
           nb::sig("def register(self, function: collections.abc.Callable[[HeadData], object], /) -> None"));
}

}  // namespace kvsift::python

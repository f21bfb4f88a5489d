#include "bindings.h"
#include "kvsift/eval.h"

namespace kvsift::python {
namespace {

nb::object RowsOf(const EvalReport& report) {
  return nb::module_::import_("json").attr("loads")(report.Json())["rows"];
}

}  // namespace

void BindEvaluation(nb::module_& module) {
  nb::class_<TaskOptions>(module, "TaskOptions")
      .def_rw("tasks", &TaskOptions::names)
      .def_rw("lengths", &TaskOptions::lengths)
      .def_rw("depths", &TaskOptions::depths)
      .def_rw("samples", &TaskOptions::samples)
      .def_rw("questions", &TaskOptions::questions)
      .def_rw("seed", &TaskOptions::seed)
      .def_rw("haystack", &TaskOptions::haystack)
      .def_rw("squad", &TaskOptions::squad)
      .def_rw("hotpotqa", &TaskOptions::hotpotqa)
      .def_rw("data", &TaskOptions::data)
      .def_rw("longest", &TaskOptions::longest);

  nb::class_<EvalOptions>(module, "EvalOptions")
      .def(nb::init())
      .def_rw("task_options", &EvalOptions::tasks)
      .def_rw("compression", &EvalOptions::compression)
      .def_rw("prompt", &EvalOptions::prompt)
      .def_rw("methods", &EvalOptions::methods)
      .def_rw("ratios", &EvalOptions::ratios)
      .def_rw("budgets", &EvalOptions::budgets)
      .def_rw("kv_memories", &EvalOptions::kv_memories)
      .def_rw("max_tokens", &EvalOptions::max_tokens)
      .def_rw("query_aware", &EvalOptions::query_aware)
      .def_rw("truncate", &EvalOptions::truncates)
      .def_rw("baselines", &EvalOptions::baselines)
      .def_rw("closed_book", &EvalOptions::closed_book)
      .def_rw("min_full_score", &EvalOptions::least_full_score)
      .def_rw("shard", &EvalOptions::shard)
      .def_rw("shards", &EvalOptions::shards)
      .def_rw("folder", &EvalOptions::folder);

  nb::class_<EvalReport>(module, "Report", "It prints as a table, and a notebook draws it.")
      .def_prop_ro("rows", RowsOf, nb::sig("def rows(self, /) -> list[dict[str, typing.Any]]"))
      .def("json", &EvalReport::Json)
      .def("csv", &EvalReport::Csv)
      .def("html", &EvalReport::Html)
      .def("__str__", &EvalReport::Table)
      .def("_repr_html_", [](const EvalReport& self) { return Framed(self.Html()); });

  nb::class_<Evaluation>(module, "Evaluation")
      .def(nb::init<const Model&, const EvalOptions&>(), WithoutGil())
      .def_prop_ro("samples", &Evaluation::samples)
      .def("run", [](const Evaluation& self, const Watcher& on) { return self.Run(on); }, WithoutGil());
}

}  // namespace kvsift::python

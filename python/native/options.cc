#include "bindings.h"

namespace kvsift::python {
namespace {

void DefineCacheType(nb::class_<Compression>& compression, const char* name, CacheType Compression::* field) {
  const auto set = [name, field](Compression& self, const std::string& text) {
    const auto* type = std::ranges::find(kCacheTypes, text, CacheTypeName);
    if (type == kCacheTypes.end()) throw InputError(std::string(name) + " must be f16, f32, q8_0 or q4_0.");
    self.*field = *type;
  };
  compression.def_prop_rw(name, [field](const Compression& self) { return CacheTypeName(self.*field); }, set);
}

using Adapters = std::vector<std::pair<std::string, float>>;

Adapters AdaptersOf(const ModelOptions& self) {
  Adapters adapters;
  for (const auto& [path, scale] : self.adapters) adapters.emplace_back(path, scale);
  return adapters;
}

void SetAdapters(ModelOptions& self, const Adapters& adapters) {
  self.adapters.clear();
  for (const auto& [path, scale] : adapters) self.adapters.push_back({path, scale});
}

void SetCompat(Compression& self, const std::string& text) {
  if (text != "kvpress" && text != "none") throw InputError("compat must be kvpress or none.");
  self.compat = text == "kvpress" ? Compat::kKvpress : Compat::kNone;
}

}  // namespace

void BindOptions(nb::module_& module) {
  nb::class_<ModelOptions>(module, "ModelOptions")
      .def(nb::init())
      .def_rw("threads", &ModelOptions::threads)
      .def_rw("context", &ModelOptions::context)
      .def_rw("micro_batch", &ModelOptions::micro_batch)
      .def_rw("gpu_layers", &ModelOptions::gpu_layers)
      .def_rw("kv_gpu_memory", &ModelOptions::kv_gpu_memory)
      .def_rw("projector", &ModelOptions::projector)
      .def_rw("image_max_tokens", &ModelOptions::image_max_tokens)
      .def_rw("draft_model", &ModelOptions::draft_model)
      .def_rw("mtp", &ModelOptions::mtp)
      .def_prop_rw("adapters", AdaptersOf, SetAdapters);

  nb::class_<Compression> compression(module, "Compression");
  compression.def(nb::init())
      .def_rw("method", &Compression::method)
      .def_rw("ratio", &Compression::ratio)
      .def_rw("budget", &Compression::budget)
      .def_rw("kv_memory", &Compression::kv_memory)
      .def_rw("chunk", &Compression::chunk)
      .def_rw("min_tokens", &Compression::min_tokens)
      .def_rw("endless", &Compression::endless)
      .def_rw("spill_dir", &Compression::spill_dir)
      .def_rw("spill_size", &Compression::spill_size)
      .def_prop_rw(
          "compat", [](const Compression& self) { return self.compat == Compat::kKvpress ? "kvpress" : "none"; },
          SetCompat)
      .def("validate", &Compression::Validate);
  DefineCacheType(compression, "key_type", &Compression::key_type);
  DefineCacheType(compression, "value_type", &Compression::value_type);

  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init())
      .def_static("for_answers", AnswerSampling)
      .def_rw("max_tokens", &Sampling::max_tokens)
      .def_rw("temperature", &Sampling::temperature)
      .def_rw("top_k", &Sampling::top_k)
      .def_rw("top_p", &Sampling::top_p)
      .def_rw("min_p", &Sampling::min_p)
      .def_rw("typical_p", &Sampling::typical_p)
      .def_rw("repeat_penalty", &Sampling::repeat_penalty)
      .def_rw("presence_penalty", &Sampling::presence_penalty)
      .def_rw("frequency_penalty", &Sampling::frequency_penalty)
      .def_rw("repeat_last_n", &Sampling::repeat_last_n)
      .def_rw("seed", &Sampling::seed)
      .def_rw("ignore_eos", &Sampling::ignore_eos)
      .def_rw("grammar", &Sampling::grammar)
      .def_rw("json_schema", &Sampling::json_schema)
      .def_rw("logit_bias", &Sampling::logit_bias)
      .def_rw("lookup", &Sampling::lookup)
      .def("validate", &Sampling::Validate);

  nb::class_<PromptOptions>(module, "PromptOptions")
      .def(nb::init())
      .def_rw("system", &PromptOptions::system)
      .def_rw("chat_template", &PromptOptions::chat_template)
      .def_rw("jinja", &PromptOptions::jinja)
      .def_rw("template_arguments", &PromptOptions::template_arguments)
      .def_rw("answer_prefix", &PromptOptions::answer_prefix)
      .def_rw("splits_reasoning", &PromptOptions::splits_reasoning)
      .def_rw("reasoning_budget", &PromptOptions::reasoning_budget);

  using OnProgress = decltype(Observer::on_progress);
  using OnText = decltype(Observer::on_text);
  nb::class_<Watcher>(module, "Watcher")
      .def(nb::init())
      .def("report_progress", [](Watcher& self, OnProgress callback) { self.on_progress = std::move(callback); })
      .def("report_text", [](Watcher& self, OnText callback) { self.on_text = std::move(callback); })
      .def("cancel", [](Watcher& self) { self.source.request_stop(); });
}

}  // namespace kvsift::python

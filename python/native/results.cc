#include "bindings.h"

namespace kvsift::python {
namespace {

const char* StopOf(const Generation& generation) {
  if (generation.stop == StopReason::kEndOfText) return "eos";
  return generation.stop == StopReason::kTokenLimit ? "limit" : "context";
}

std::vector<nb::bytes> PiecesOf(const KeptMap& map) {
  std::vector<nb::bytes> pieces;
  pieces.reserve(map.pieces.size());
  for (const std::string& piece : map.pieces) pieces.emplace_back(piece.data(), piece.size());
  return pieces;
}

}  // namespace

std::string Framed(const std::string& page) {
  const auto escaped = nb::cast<std::string>(nb::module_::import_("html").attr("escape")(page));
  return R"(<iframe sandbox style="width: 100%; height: 36em; border: 0" srcdoc=")" + escaped + R"("></iframe>)";
}

void BindResults(nb::module_& module) {
  Record<ModelInfo>(module, "ModelInfo", "What a loaded model is, and how it runs.")
      .def_ro("name", &ModelInfo::name)
      .def_ro("architecture", &ModelInfo::architecture)
      .def_ro("layers", &ModelInfo::layers)
      .def_ro("vocabulary", &ModelInfo::vocabulary)
      .def_ro("parameters", &ModelInfo::parameters)
      .def_ro("trained_context", &ModelInfo::trained_context)
      .def_ro("context", &ModelInfo::context)
      .def_ro("threads", &ModelInfo::threads)
      .def_ro("sliding_layers", &ModelInfo::sliding_layers)
      .def_ro("window", &ModelInfo::window)
      .def_ro("recurrent_bytes", &ModelInfo::recurrent_bytes)
      .def_ro("gpu_layers", &ModelInfo::gpu_layers)
      .def_ro("gpus", &ModelInfo::gpus)
      .def_ro("takes_images", &ModelInfo::takes_images);

  Record<CacheStats>(module, "CacheStats", "The fields of `cache` in the command's JSON.")
      .def_ro("method", &CacheStats::method)
      .def_ro("tokens_seen", &CacheStats::tokens_seen)
      .def_ro("entries_mean", &CacheStats::entries_mean)
      .def_ro("ratio", &CacheStats::ratio)
      .def_ro("bytes", &CacheStats::bytes)
      .def_ro("device_bytes", &CacheStats::device_bytes)
      .def_ro("peak_bytes", &CacheStats::peak_bytes)
      .def_ro("full_bytes", &CacheStats::full_bytes)
      .def_ro("context_used", &CacheStats::context_used)
      .def_ro("saw_question", &CacheStats::saw_question)
      .def_ro("lazy_layers", &CacheStats::lazy_layers)
      .def_ro("streaming_heads", &CacheStats::streaming_heads)
      .def_ro("exact", &CacheStats::exact)
      .def_ro("disk_bytes", &CacheStats::disk_bytes)
      .def_ro("disk_read_bytes", &CacheStats::disk_read_bytes)
      .def_ro("warning", &CacheStats::warning);

  Record<Drafts>(module, "Drafts", "Tokens drafted from memory, and then verified against the whole cache.")
      .def_ro("drafted", &Drafts::drafted)
      .def_ro("accepted", &Drafts::accepted)
      .def_ro("rejected", &Drafts::rejected)
      .def_prop_ro("acceptance", &Drafts::acceptance);

  Record<Rate>(module, "Rate", "Tokens and the time that they took, compression included.")
      .def_ro("tokens", &Rate::tokens)
      .def_ro("seconds", &Rate::seconds)
      .def_prop_ro("per_second", &Rate::per_second);

  Record<Timings>(module, "Timings", "Of reading, and of generating.")
      .def_ro("prompt", &Timings::prompt)
      .def_ro("predicted", &Timings::predicted)
      .def_ro("drafts", &Timings::drafts);

  Record<Generation>(module, "Generation", "A text, and why it ended: eos, limit or context.")
      .def_ro("text", &Generation::text)
      .def_ro("tokens", &Generation::tokens)
      .def_prop_ro("stop", StopOf)
      .def_ro("exact", &Generation::exact)
      .def_ro("drafts", &Generation::drafts)
      .def_ro("warning", &Generation::warning)
      .def_ro("reasoning", &Generation::reasoning)
      .def_ro("share_seen", &Generation::share_seen)
      .def("__str__", [](const Generation& self) { return self.text; });

  nb::class_<KeptMap>(module, "KeptMap", "What a cache holds of its text. A notebook draws it.")
      .def_ro("stats", &KeptMap::stats)
      .def_ro("kept", &KeptMap::kept, "A copy of the tokens' indices, by layer and KV head.")
      .def_prop_ro("pieces", PiecesOf, "Each token's bytes.")
      .def("html", &KeptMap::Html, "One page that needs no other file.")
      .def("_repr_html_", [](const KeptMap& self) { return Framed(self.Html()); });
}

}  // namespace kvsift::python

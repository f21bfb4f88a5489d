#include "bindings.h"

namespace kvsift::python {
namespace {

using Tokens = std::vector<Token>;

void BindModel(nb::module_& module) {
  const auto load = [](Model* self, const Path& path, const ModelOptions& options) { new (self) Model(path, options); };
  const auto detokenize = [](const Model& self, const Tokens& tokens) {
    const std::string text = self.Detokenize(tokens);
    return nb::bytes(text.data(), text.size());
  };
  nb::class_<Model>(module, "Model")
      .def("__init__", load, WithoutGil())
      .def_prop_ro("info", &Model::info)
      .def("tokenize", &Model::Tokenize, WithoutGil())
      .def("tokenize_formatted", &Model::TokenizeFormatted, WithoutGil())
      .def("detokenize", detokenize);
}

void BindSession(nb::module_& module) {
  const auto read_text = [](Session& self, std::string_view text, const Watcher& on) { self.ReadText(text, on); };
  const auto read = [](Session& self, const Tokens& tokens, const Watcher& on) { self.Read(tokens, 0, on); };
  const auto append_text = [](Session& self, std::string_view text, const Watcher& on) { self.AppendText(text, on); };
  const auto append = [](Session& self, const Tokens& tokens, const Watcher& on) { self.Append(tokens, on); };
  const auto generate = [](Session& self, const Sampling& how, const Watcher& on) { return self.Generate(how, on); };
  const auto logits = [](const Session& self) {
    return nb::ndarray<nb::numpy, const float, nb::ndim<1>>(self.logits().data(), {self.logits().size()});
  };
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&, const Compression&>(), WithoutGil())
      .def_static(
          "load",
          [](const Model& model, const Path& path, const Compression& room) {
            return Session::Load(model, path, room);
          },
          WithoutGil())
      .def(
          "save", [](const Session& self, const Path& path) { self.Save(path); }, WithoutGil())
      .def("fork", &Session::Fork, WithoutGil())
      .def("read_text", read_text, WithoutGil())
      .def("read", read, WithoutGil())
      .def("append_text", append_text, WithoutGil())
      .def("append", append, WithoutGil())
      .def("generate", generate, WithoutGil())
      .def("logits", logits, nb::rv_policy::copy)
      .def("stats", &Session::stats)
      .def("timings", &Session::timings)
      .def("kept_map", &Session::kept_map);
}

void BindDocument(nb::module_& module) {
  const auto load = [](const Model& model, const Path& path, const PromptOptions& prompt, const Compression& room) {
    return Document::LoadWith(model, path, prompt, room);
  };
  const auto from_files = [](const Model& model, const Files& files, const Compression& compression,
                             const PromptOptions& prompt, const std::vector<Image>& images) {
    return Document::FromFiles(model, files, compression, prompt, images);
  };
  const auto cite = [](Document& self, std::string_view question, const Generation& answer, const Watcher& on) {
    return self.Cite(question, answer, on);
  };
  const auto draw = [](const Document& self, const std::vector<CitedAnswer>& answers) {
    const std::string page = self.SourcesPage(answers);
    return nb::bytes(page.data(), page.size());
  };
  const auto save = [](Document& self, const Path& path, const Watcher& on) { self.Save(path, on); };
  const auto read = [](Document& self, const Watcher& on) { self.Read(on); };
  const auto ask = [](Document& self, const std::vector<std::string>& questions, const Sampling& how,
                      const Watcher& on) { return self.AskAll(questions, how, on); };
  const auto open = [](Document* self, const Model& model, std::string_view text, const Compression& compression,
                       const PromptOptions& prompt, const std::vector<Image>& images) {
    new (self) Document(model, text, compression, prompt, images);
  };
  nb::class_<Image>(module, "Image")
      .def("__init__", [](Image* self, const nb::bytes& file) { new (self) Image({file.c_str(), file.size()}); })
      .def_static("load", [](const Path& path) { return Image::Load(path); });
  nb::class_<Document>(module, "Document")
      .def("__init__", open, WithoutGil())
      .def_static("load", load, WithoutGil())
      .def_static("from_files", from_files, WithoutGil())
      .def("add", &Document::Add, WithoutGil())
      .def("use_shelf", &Document::UseShelf)
      .def("estimate", &Document::estimate, WithoutGil())
      .def("cite", cite, WithoutGil())
      .def("sources_page", draw)
      .def("save", save, WithoutGil())
      .def("fork", &Document::Fork, WithoutGil())
      .def("read", read, WithoutGil())
      .def("ask_all", ask, WithoutGil())
      .def("stats", &Document::stats, nb::rv_policy::copy)
      .def("timings", &Document::timings, nb::rv_policy::copy)
      .def("kept_map", &Document::kept_map);
}

}  // namespace

void BindSessions(nb::module_& module) {
  BindModel(module);
  BindSession(module);
  BindDocument(module);
}

}  // namespace kvsift::python

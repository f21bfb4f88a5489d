// Uploads and sources. The server keeps no document: a client sends the texts back with each chat.
#include "kvsift/error.h"
#include "server/request.h"

namespace kvsift::server {

std::vector<TextFile> ReadDocuments(Fields& body) {
  std::vector<TextFile> files;
  for (Fields& document : body.Objects("documents")) {
    TextFile& file = files.emplace_back(document.RequiredText("name"), document.RequiredText("text"));
    if (const Json* starts = document.Find("page_starts")) {
      if (!starts->is_array() || !std::ranges::all_of(*starts, &Json::is_number_unsigned))
        document.Fail("page_starts", "must be a list of offsets");
      starts->get_to(file.page_starts);
    }
    file.page_names = document.Texts("page_names");
    document.Allow({"tokens", "warnings"});
    document.Finish();
  }
  return files;
}

Answer ConvertDocument(const Backend& backend, const Call& call) {
  const auto name = call.parameters.find("name");
  if (name == call.parameters.end() || name->second.empty())
    throw InputError("give the file's name, as in /documents?name=report.pdf.");
  call.memory->HoldWorkOnFile(call.body);
  const auto encoding = call.parameters.find("encoding");
  const TextFile file = backend.converter.Convert(
      name->second, call.body, encoding != call.parameters.end() ? encoding->second : backend.options.encoding,
      call.has_hung_up);
  return {apps::Dump({{"name", file.name},
                      {"text", file.text},
                      {"page_starts", file.page_starts},
                      {"page_names", file.page_names},
                      {"warnings", file.warnings},
                      {"tokens", backend.model.Tokenize(file.text).size()}})};
}

Answer FindSources(const Backend& backend, const Call& call) {
  Completion completion = ReadCompletion(backend, call, Dialect::kChat);
  completion.request.cites = true;
  Ticket ticket = backend.service.Submit(completion.request);
  call.memory->EndWork(1);
  return {apps::Dump({{"sources", apps::ToJson(Await(ticket, call).sources)}})};
}

}  // namespace kvsift::server

#include <chrono>

#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/system.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

/// Flags may repeat how the file was made, but cannot change it. One that recalls has taken any new size already.
void RequireAgrees(const Compression& asked, const Compression& saved) {
  const Compression unset;
  const auto agrees = [&](auto field) { return asked.*field == unset.*field || asked.*field == saved.*field; };
  const auto unspaced = [](std::string text) {
    std::erase(text, ' ');
    return text;
  };
  if ((asked.method.empty() || unspaced(asked.method) == unspaced(saved.method)) && agrees(&Compression::ratio) &&
      agrees(&Compression::budget) && agrees(&Compression::kv_memory) && agrees(&Compression::chunk) &&
      agrees(&Compression::min_tokens) && agrees(&Compression::compat) && agrees(&Compression::key_type) &&
      agrees(&Compression::value_type) && agrees(&Compression::sparse_prefill)) {
    return;
  }
  throw InputError("the --cache was compressed with other settings. Leave them out, or run `kvsift compress` again.");
}

}  // namespace

int Ask(const Flags& flags) {
  const bool is_saved = !flags.cache.empty();
  if (!is_saved && flags.file.empty() && flags.images.empty())
    throw InputError("give a document, with --file, --image or --cache.");
  const std::string text = flags.file.empty() ? "" : ReadTextFile(flags.file);
  const std::vector<Image> images = LoadImages(flags);
  const Model model = LoadModel(flags);
  const auto start = std::chrono::steady_clock::now();
  Document document = is_saved ? Document::Load(model, flags.cache, flags.prompt.answer_prefix, flags.compression)
                               : Document(model, text, flags.compression, flags.prompt, images);
  const std::chrono::duration<double, std::milli> load_time = std::chrono::steady_clock::now() - start;
  if (is_saved) RequireAgrees(flags.compression, document.compression());
  for (const std::string& question : flags.questions) document.CheckQuestion(question);

  Observer observer = TerminalObserver("reading", !flags.json);
  document.Read(observer);
  size_t resident = ResidentBytes();
  if (!flags.json && flags.questions.size() > 1) {
    observer.on_start = [&](size_t index) { Print((index == 0 ? "> " : "\n\n> ") + flags.questions[index] + "\n"); };
  }
  const std::vector<Generation> generations = document.AskAll(flags.questions, flags.sampling, observer);
  if (!flags.json) Print("\n");
  if (document.ReadsPerQuestion()) resident = ResidentBytes();
  Json answers = Json::array();
  for (const Generation& answer : generations) {
    NoteStop(answer.stop);
    answers.push_back({{"question", flags.questions[answers.size()]},
                       {"text", answer.text},
                       {"stop", StopName(answer.stop)},
                       {"exact", answer.exact}});
    answers.back().update(ToJson(answer.drafts));
  }
  if (flags.json) {
    Json timings = ToJson(document.timings());
    if (is_saved) timings.update({{"cache_n", document.stats().tokens_seen}, {"load_ms", load_time.count()}});
    PrintJson({{"answers", answers},
               {"cache", ToJson(document.stats())},
               {"timings", timings},
               {"passes", document.ReadsPerQuestion() ? flags.questions.size() : 1},
               {"resident_bytes", resident},
               {"kernels", DescribeSystem().kernels}});
  }
  if (document.ReadsPerQuestion()) Note("note: with this method each question gets its own pass over the document.");
  NoteCaveats(model, flags, document.stats());
  NoteSummary(document.stats(), document.timings());
  return 0;
}

}  // namespace kvsift::cli

#include <chrono>
#include <csignal>

#include "documents.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/system.h"
#include "kvsift/text.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

Json AnswerJson(const CitedAnswer& cited, const Generation& answer, bool has_sources) {
  Json json = {{"question", cited.question},
               {"text", answer.text},
               {"stop", StopName(answer.stop)},
               {"exact", answer.exact},
               {"share_seen", answer.share_seen}};
  if (!answer.reasoning.empty()) json["reasoning"] = answer.reasoning;
  json.update(ToJson(answer.drafts));
  if (!answer.warning.empty()) json["warning"] = answer.warning;
  if (has_sources) json["sources"] = ToJson(cited.sources);
  return json;
}

/// Notes how each answer ended, and shows its sources where the flags ask for them.
Json ReportAnswers(Document& document, const Flags& flags, const std::vector<Generation>& generations,
                   const Observer& observer) {
  const bool draws = !flags.output.empty();
  const bool has_sources = flags.cites || draws;
  Json answers = Json::array();
  std::vector<CitedAnswer> cited;
  for (const Generation& answer : generations) {
    const std::string& question = flags.questions[cited.size()];
    const std::string name = generations.size() > 1 ? "answer " + std::to_string(cited.size() + 1) : "the answer";
    NoteAnswerStop(answer.stop, name);
    if (document.stats().warning.find(answer.warning) == std::string::npos)
      Note("warning: for " + name + ", " + answer.warning);
    cited.push_back(
        {question, answer.text, has_sources ? document.Cite(question, answer, observer) : std::vector<Source>()});
    // Sources are found once all the answers have ended, so with several questions each list names its own.
    if (flags.cites && !flags.json)
      PrintSources(generations.size() > 1 ? "\nSources for > " + question : "\nSources:", cited.back().sources);
    answers.push_back(AnswerJson(cited.back(), answer, has_sources));
  }
  if (draws) WriteTextFile(flags.output, document.SourcesPage(cited));
  return answers;
}

/// Ctrl-C lets the document keep what it has read, and then ends the process as usual. A second one does so at once.
void ReadUntilInterrupted(Document& document, Observer observer) {
  static std::stop_source interruption;
  static void (*usual)(int) = nullptr;
  observer.stop = interruption.get_token();
  usual = std::signal(SIGINT, [](int /*signal*/) {
    std::signal(SIGINT, usual);
    interruption.request_stop();
  });
  try {
    document.Read(observer);
  } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): the signal is raised again below.
  }
  std::signal(SIGINT, usual);
  if (interruption.stop_requested()) std::raise(SIGINT);
}

/// If the disk or the memory fails an answer, the JSON still has all that was verified until then.
std::vector<Generation> AskQuietly(Document& document, const Flags& flags, Observer observer) {
  Json answers = Json::array();
  observer.on_start = [&](size_t index) { answers.push_back({{"question", flags.questions[index]}, {"text", ""}}); };
  observer.on_text = [&](std::string_view text) { answers.back()["text"].get_ref<std::string&>() += text; };
  try {
    return document.AskAll(flags.questions, flags.sampling, observer);
  } catch (const Error& error) {
    if (!answers.empty()) PrintJson({{"answers", answers}, {"error", error.what()}});
    throw;
  }
}

}  // namespace

int Ask(const Flags& flags) {
  const Files files = ReadDocuments(flags);
  if (!flags.output.empty()) {
    RequireOutput("--html", flags.output, flags, files);
    RequireNotAnInput("--html", flags.output, {flags.cache});
    RequireWritable(flags.output);
  }
  const std::vector<Image> images = LoadImages(flags);
  const Model model = LoadModel(flags);
  const auto start = std::chrono::steady_clock::now();
  Document document = OpenDocument(model, flags, files, images);
  const std::chrono::duration<double, std::milli> load_time = std::chrono::steady_clock::now() - start;
  for (const std::string& question : flags.questions) document.CheckQuestion(question);
  if (flags.uses_shelf) document.UseShelf(flags.shelf);
  if (flags.cache.empty()) {
    const Estimate estimate = document.estimate();
    NoteUnread(files);
    NoteEstimate(model, flags, files, estimate);
  }

  Observer observer = TerminalObserver("reading", !flags.json);
  ReadUntilInterrupted(document, observer);
  const size_t seen = document.stats().tokens_seen;
  const size_t cached = seen - std::min(seen, document.timings().prompt.tokens);
  size_t resident = ResidentBytes();
  if (!flags.json && flags.questions.size() > 1) {
    observer.on_start = [&](size_t index) { Print((index == 0 ? "> " : "\n\n> ") + flags.questions[index] + "\n"); };
  }
  const std::vector<Generation> generations =
      flags.json ? AskQuietly(document, flags, observer) : document.AskAll(flags.questions, flags.sampling, observer);
  if (!flags.json) Print("\n");
  if (document.ReadsPerQuestion()) resident = ResidentBytes();
  const Json answers = ReportAnswers(document, flags, generations, observer);
  if (flags.json) {
    Json timings = ToJson(document.timings());
    if (cached > 0) timings["cache_n"] = cached;
    if (!flags.cache.empty()) timings["load_ms"] = load_time.count();
    PrintJson({{"answers", answers},
               {"cache", ToJson(document.stats())},
               {"timings", timings},
               {"passes", document.ReadsPerQuestion() ? flags.questions.size() : 1},
               {"resident_bytes", resident},
               {"kernels", DescribeSystem().kernels},
               {"skipped", SkippedJson(files)},
               {"warnings", files.warnings}});
  }
  if (document.ReadsPerQuestion()) Note("note: with this method each question gets its own pass over the document.");
  NoteCaveats(model, flags, document.stats());
  NoteSummary(document.stats(), document.timings());
  return 0;
}

}  // namespace kvsift::cli

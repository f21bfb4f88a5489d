#include "eval/tasks/dataset.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>

#include "base/json.h"
#include "base/strings.h"
#include "eval/tasks/leval.h"
#include "kvsift/image.h"

namespace kvsift {
namespace {

constexpr size_t kMaxDepth = 16;
constexpr size_t kMaxAnswerTokens = 32768;
constexpr size_t kMaxTaskBytes = 64;
/// In the order of Role.
constexpr std::array<std::string_view, 3> kRoleNames = {"system", "user", "assistant"};

struct Convention {
  Metric metric;
  size_t max_tokens;
  bool first_line_only = false;
  std::string_view request = {};  // For the tasks whose lines have an empty input.
};

/// LongBench's, or RULER's.
Convention ConventionOf(std::string task) {
  using enum Metric;
  constexpr std::string_view kSummarise = "Summarise the text above.";
  constexpr std::string_view kContinue = "Write the next line of the code above.";
  static const std::map<std::string, Convention> known = {
      {"narrativeqa", {kF1, 128}},
      {"qasper", {kF1, 128}},
      {"multifieldqa_en", {kF1, 64}},
      {"hotpotqa", {kF1, 32}},
      {"2wikimqa", {kF1, 32}},
      {"musique", {kF1, 32}},
      {"triviaqa", {kF1, 32, true}},
      {"gov_report", {kRougeL, 512, false, kSummarise}},
      {"qmsum", {kRougeL, 512}},
      {"multi_news", {kRougeL, 512, false, kSummarise}},
      {"samsum", {kRougeL, 128, true}},
      {"trec", {kClass, 64, true}},
      {"lsht", {kClass, 64, true}},
      {"passage_count", {kNumber, 32, false, "How many different paragraphs are there above? Give just the number."}},
      {"passage_retrieval_en", {kNumber, 32}},
      {"passage_retrieval_zh", {kNumber, 32}},
      {"lcc", {kEditSimilarity, 64, false, kContinue}},
      {"repobench-p", {kEditSimilarity, 64, false, kContinue}},
      {"multifieldqa_zh", {kCharacterF1, 64}},
      {"dureader", {kCharacterRougeL, 128}},
      {"vcsum", {kCharacterRougeL, 512, false, kSummarise}},
      {"vt", {kAllFound, 30}},
      {"cwe", {kAllFound, 120}},
      {"fwe", {kAllFound, 50}},
      {"qa_1", {kAnyFound, 32}},
      {"qa_2", {kAnyFound, 32}}};
  if (task.starts_with("niah_")) return {kAllFound, 128};
  if (task.ends_with("_e")) task.resize(task.size() - 2);
  return known.contains(task) ? known.at(task) : Convention{kF1, 64};
}

Json ParseRows(std::string_view text) {
  try {
    return ParseJson(text, kMaxDepth);
  } catch (const Json::parse_error& error) {
    throw InputError(Cat("it is not valid JSON at byte ", error.byte));
  } catch (const JsonPastLimit& error) {
    throw InputError(Cat("it ", error.what()));
  } catch (const Json::out_of_range&) {
    throw InputError("it has a number that is too large");
  }
}

/// Gives `read` each row and its name in errors. They are the lines, or else the items of one JSON array.
void ForEachRow(std::string_view text, const std::string& path,
                const std::function<void(Json row, const std::string& origin)>& read) {
  std::string origin = Quote(path);
  try {
    if (Trim(text).starts_with('[')) {
      Json rows = ParseRows(text);
      if (rows.empty()) throw InputError("it has no rows");
      for (size_t number = 0; Json& row : rows) read(std::move(row), origin = Cat(Quote(path), " item ", ++number));
      return;
    }
    for (size_t number = 1; !text.empty(); ++number) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), line.size() + 1));
      origin = Cat(Quote(path), " line ", number);
      if (!Trim(line).empty()) read(ParseRows(line), origin);
    }
  } catch (const InputError& error) {
    throw InputError(Cat(origin, ": ", error.what(), "."));
  }
}

Metric ReadMetric(const Fields& fields, const Question& question, Metric usual) {
  const std::string name = Lowercase(
      fields.Text({"metric"}, std::string(MetricName(question.answers.empty() ? Metric::kAgreement : usual))));
  const std::optional<Metric> metric = FindMetric(name);
  if (!metric) throw InputError(Cat("the metric ", Quote(name), " is not one of ", Join(MetricNames(), ", ")));
  if (question.answers.empty() && metric != Metric::kAgreement)
    throw InputError(Cat("the metric ", name, " needs \"answers\""));
  if (metric == Metric::kClass && question.classes.empty()) throw InputError("a class task needs \"all_classes\"");
  const bool is_search = metric == Metric::kAllFound || metric == Metric::kAnyFound;
  if (is_search &&
      std::ranges::any_of(question.answers, [](const std::string& answer) { return Trim(answer).empty(); }))
    throw InputError("an empty answer would always be found");
  return *metric;
}

Question ReadQuestion(const Fields& fields, const std::string& task, const std::string& answer_prefix) {
  Question question{fields.Text({"input", "question"}), fields.Text({"answer_prefix"}, answer_prefix),
                    fields.Texts({"answers", "answer"}), 0};
  question.task = fields.Text({"dataset", "task"}, task);
  const bool is_printable = std::ranges::none_of(question.task, [](unsigned char byte) { return byte < ' '; });
  if (question.task.empty() || question.task.size() > kMaxTaskBytes || !is_printable) {
    throw InputError(Cat("a task's name must be one line of 1 to ", kMaxTaskBytes, " bytes; give it as \"dataset\""));
  }
  if (question.task == "mean" || question.task == "perplexity" || question.task == "kl") {
    throw InputError(
        Cat("the report has its own use for the task name ", Quote(question.task), "; give another as \"dataset\""));
  }
  const Convention convention = ConventionOf(Lowercase(question.task));
  if (Trim(question.text).empty()) question.text = convention.request;
  if (question.text.empty()) throw InputError(R"(it has no "input" or "question")");
  question.classes = fields.Texts({"all_classes"});
  question.metric = ReadMetric(fields, question, convention.metric);
  question.first_line_only = convention.first_line_only;
  question.max_tokens = convention.max_tokens;
  if (const auto* limit = fields.Find({"max_new_tokens"})) {
    if (!limit->second.is_number_unsigned() || limit->second < 1 || limit->second > kMaxAnswerTokens) {
      throw InputError(Cat("\"max_new_tokens\" must be a whole number from 1 to ", kMaxAnswerTokens));
    }
    question.max_tokens = limit->second.get<size_t>();
  }
  return question;
}

std::vector<Question> ReadQuestions(const Fields& row, const std::string& task, const std::string& answer_prefix) {
  if (!IsLEval(row)) return {ReadQuestion(row, task, answer_prefix)};
  std::vector<Question> questions;
  for (const Fields& asked : LEvalQuestions(row, task)) questions.push_back(ReadQuestion(asked, task, answer_prefix));
  return questions;
}

std::vector<Message> ReadHistory(const Fields& fields) {
  std::vector<Message> history;
  const auto* given = fields.Find({"history"});
  if (given == nullptr) return history;
  for (const Json& item : given->second) {
    const Fields message(item.is_object() ? item : Json::object());
    const auto* role = std::ranges::find(kRoleNames, Lowercase(message.Text({"role"})));
    if (role == kRoleNames.end())
      throw InputError(R"("history" must be a list of messages, each with a "role" of system, user or assistant)");
    history.push_back({static_cast<Role>(role - kRoleNames.begin()), message.Text({"content"})});
  }
  return history;
}

bool ReadDialogue(const Fields& fields) {
  const auto* given = fields.Find({"dialogue"});
  if (given != nullptr && !given->second.is_boolean()) throw InputError(R"("dialogue" must be true or false)");
  return given != nullptr && given->second == true;
}

/// Empty for a plain question on a text.
Json ChatJson(const Sample& sample) {
  Json json = Json::object();
  for (const Message& message : sample.history)
    json["history"].push_back(
        {{"role", kRoleNames.at(static_cast<size_t>(message.role))}, {"content", message.content}});
  if (sample.is_dialogue) json["dialogue"] = true;
  return json;
}

Json QuestionJson(const Question& question) {
  return {{"dataset", question.task},
          {"input", question.text},
          {"answer_prefix", question.answer_prefix},
          {"answers", question.answers},
          {"all_classes", question.classes},
          {"metric", MetricName(question.metric)},
          {"max_new_tokens", question.max_tokens}};
}

/// `metrics` has that of each task so far.
void RequireOneMetric(const Question& question, std::map<std::string, Metric>& metrics) {
  const Metric usual = metrics.try_emplace(question.task, question.metric).first->second;
  if (usual == question.metric) return;
  throw InputError(Cat("it is scored by ", MetricName(question.metric), ", and earlier lines of its task by ",
                       MetricName(usual), R"(; are its "answers" missing?)"));
}

std::string IdOf(const SampleSource& source) {
  const Sample sample = source.make();
  std::string content = sample.context;
  if (const Json chat = ChatJson(sample); !chat.empty()) content += DumpJson(chat);
  for (const Question& question : sample.questions) content += DumpJson(QuestionJson(question));
  try {
    for (const std::string& image : sample.images) content += Digest(Image::Load(image).bytes());
  } catch (const InputError& error) {
    throw InputError(Cat(source.origin, ": ", error.what()));
  }
  return "data " + Digest(content);
}

}  // namespace

std::vector<SampleSource> ParseDataset(std::string_view text, const std::string& path,
                                       const std::string& answer_prefix) {
  const std::string task = path == "-" ? "data" : std::filesystem::path(path).stem().string();
  std::map<std::string, std::shared_ptr<Sample>> by_context;
  std::map<std::string, Metric> metrics;
  std::vector<SampleSource> sources;
  ForEachRow(text, path, [&](Json row, const std::string& origin) {
    const Fields fields(std::move(row));
    const char* const context_name = IsLEval(fields) ? "input" : "context";
    const std::string context = fields.Text({context_name});
    std::vector<std::string> images = fields.Texts({"image", "images"});
    if (Trim(context).empty() && images.empty()) throw InputError(Cat("it has no ", Quote(context_name)));
    for (std::string& image : images)
      image = std::filesystem::absolute(std::filesystem::path(path).parent_path() / image);
    std::vector<Question> questions = ReadQuestions(fields, task, answer_prefix);
    for (const Question& question : questions) RequireOneMetric(question, metrics);
    if (questions.empty()) return;
    Sample own{context, {}, images, ReadHistory(fields), ReadDialogue(fields)};
    std::shared_ptr<Sample>& sample =
        by_context[Digest(context) + Digest(DumpJson(ChatJson(own))) + Join(images, std::string(1, '\0'))];
    if (!sample) {
      sample = std::make_shared<Sample>(std::move(own));
      sources.push_back({.id = "", .origin = origin, .make = [sample] { return *sample; }});
    }
    std::ranges::move(questions, std::back_inserter(sample->questions));
  });
  if (sources.empty() && !Trim(text).empty())
    throw InputError(Cat(Quote(path), " has only rows for a judge to score, whose \"evaluation\" is LLM or human."));
  for (SampleSource& source : sources) source.id = IdOf(source);
  return sources;
}

std::string DatasetLines(const Sample& sample) {
  std::string lines;
  for (const Question& question : sample.questions) {
    Json json = QuestionJson(question);
    json["context"] = sample.context;
    json.update(ChatJson(sample));
    if (!sample.images.empty()) json["image"] = sample.images;
    lines += DumpJson(json) + "\n";
  }
  return lines;
}

}  // namespace kvsift

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <ctime>

#include "documents.h"
#include "kvsift/error.h"
#include "kvsift/host.h"
#include "kvsift/methods.h"
#include "kvsift/service.h"
#include "line_editor.h"
#include "skim_advice.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

constexpr const char* kHelp = R"(/regen       answer the last message again
/undo        take back the last message and its answer
/read PATH   put a file or a folder before the next message
/image FILE  put a picture there, given --mmproj
/save FILE   write the conversation and its cache
/load FILE   go on from any saved cache
/sources     show the passages that the last answer drew on
/stats       show the cache and the speed
/exit        leave, as Ctrl-D does
Ctrl-C stops an answer. End a line with \ to go on, and start one with // for a message that starts with /.)";

constexpr std::chrono::milliseconds kPoll(50);
constexpr std::array<std::string_view, 3> kRoles = {"system", "user", "assistant"};

std::atomic<bool> was_interrupted = false;

/// While it lives, Ctrl-C sets a flag and does not end the process.
class Interruptible {
 public:
  Interruptible() : before_(std::signal(SIGINT, [](int /*signal*/) { was_interrupted = true; })) {}
  ~Interruptible() {
    std::signal(SIGINT, before_);
    was_interrupted = false;
  }

 private:
  void (*before_)(int);
};

ServiceOptions OptionsOf(const Flags& flags) {
  ServiceOptions options{.compression = ConversationCompression(flags),
                         .memory = flags.kv_memory,
                         .slots = 1,
                         .chat_template = flags.prompt.chat_template,
                         .on_warning = [](const std::string& message) { Note("warning: " + message); },
                         .jinja = flags.prompt.jinja,
                         .template_arguments = flags.prompt.template_arguments};
  if (flags.uses_shelf) options.shelf = flags.shelf;
  // A method that evicts goes on past the context under any limit.
  options.compression.endless = flags.shifts_context || !options.compression.method.empty();
  return options;
}

Json MessageJson(const Message& message) {
  Json json = {{"role", kRoles.at(static_cast<size_t>(message.role))}, {"content", message.content}};
  if (!message.reasoning.empty()) json["reasoning"] = message.reasoning;
  for (const auto& [offset, image] : message.images)
    json["images"].push_back({{"offset", offset}, {"url", image.DataUrl()}});
  return json;
}

Message MessageOf(const Json& json) {
  const auto* role = std::ranges::find(kRoles, json.at("role").get<std::string>());
  Message message{role != kRoles.end() ? static_cast<Role>(role - kRoles.begin()) : Role::kUser, json.at("content")};
  message.reasoning = json.value("reasoning", "");
  for (const Json& image : json.value("images", Json::array()))
    message.images.push_back({image.at("offset"), Image::FromDataUrl(image.at("url").get<std::string>())});
  return message;
}

/// Every action leaves the conversation as it was if it throws.
class Conversation {
 public:
  Conversation(const Model& model, const Flags& flags)
      : model_(model),
        flags_(flags),
        service_(model, OptionsOf(flags)),
        request_{.sampling = flags.sampling,
                 .splits_reasoning = flags.prompt.splits_reasoning,
                 .reasoning_budget = flags.prompt.reasoning_budget} {
    if (!flags.prompt.system.empty()) messages_.push_back({Role::kSystem, flags.prompt.system});
    if (!flags.cache.empty()) Load(flags.cache);
    for (const std::string& path : flags.images) Show(path);
    if (!flags.documents.empty()) Attach(flags.documents);
  }

  void Say(const std::string& text) {
    std::vector<Message> messages = messages_;
    messages.emplace_back(attached_).content += text;
    if (!Answer(std::move(messages))) return;
    attached_ = {};
    Cite();
  }

  void Regenerate() {
    RequireTurn("answer again");
    // The same seed would give the same answer.
    if (request_.sampling.seed) ++*request_.sampling.seed;
    if (Answer({messages_.begin(), messages_.end() - 1})) Cite();
  }

  void Undo() {
    const bool is_bare =
        attached_.content.empty() && attached_.images.empty() && (HasTurn() || request_.documents.empty());
    if (is_bare) {
      RequireTurn("undo");
      messages_.resize(messages_.size() - 2);
    }
    Note(is_bare ? "took back the last message" : "took back what was read");
    if (!HasTurn()) request_.documents.clear();
    attached_ = {};
  }

  void Attach(const std::vector<std::string>& paths) {
    if (std::ranges::count(paths, "-") > 0)
      throw InputError("/read takes a file, since standard input is the conversation.");
    Files files = ReadFiles(paths, flags_.filter, {}, flags_.encoding);
    NoteUnread(files);
    if (Skims()) return AddToSkim(std::move(files));
    // Files that open a chat are set out as in `ask`, so that each reuses what the other has read.
    if (attached_.images.empty() && !HasTurn() && !request_.start && request_.documents.empty() &&
        attached_.content.empty()) {
      if (!files.shows_names) only_name_ = std::exchange(files.read.at(0).name, "");
      request_.documents = std::move(files.read);
      if (&paths != &flags_.documents) paths_ = paths;
      if (flags_.uses_shelf && service_.PrintsDate()) NoteDate();
    } else {
      attached_.content += files.Text() + "\n\n";
    }
    Note("it goes before your next message");
  }

  void Show(const std::string& path) {
    if (!model_.info().takes_images)
      throw InputError("an image needs the model's projector: give its file with --mmproj.");
    attached_.images.push_back({attached_.content.size(), Image::Load(path)});
    Note("it goes before your next message");
  }

  void Save(const std::string& path) {
    if (messages_.empty()) throw InputError("there is nothing to save yet.");
    // After /undo, the slot still holds what was taken back.
    Request request = request_;
    request.prompt = kvsift::Chat{.messages = messages_, .opens_reply = false, .time = time_};
    request.sampling = {.max_tokens = 0};
    if (!HasTurn()) request.documents.clear();
    service_.Submit(request).Finish();
    Json note = {
        {"messages", Json::array()}, {"attached", MessageJson(attached_)}, {"time", time_}, {"only_name", only_name_}};
    if (Skims()) note["method"] = request_.compression.value_or(flags_.compression).method;
    for (const Message& message : messages_) note["messages"].push_back(MessageJson(message));
    for (const TextFile& file : request_.documents)
      note["documents"].push_back({{"name", file.name},
                                   {"text", file.text},
                                   {"is_piped", file.is_piped},
                                   {"page_starts", file.page_starts},
                                   {"page_names", file.page_names}});
    // What it started from has no messages, so the whole is saved as such a start.
    if (request_.start) note = Json::object();
    Note("saved " + std::to_string(service_.SaveSlot(0, "", path, apps::Dump(note)).tokens) + " tokens");
  }

  void Load(const std::string& path) {
    SlotFile file = service_.RestoreSlot(0, "", path);
    std::vector<Message> messages;
    std::vector<TextFile> documents;
    try {
      const Json note = apps::Parse(file.note, "its note", 5);
      for (const Json& message : note.at("messages")) messages.push_back(MessageOf(message));
      attached_ = MessageOf(note.at("attached"));
      for (const Json& one : note.value("documents", Json::array()))
        documents.push_back({.name = one.at("name"),
                             .text = one.at("text"),
                             .page_starts = one.value("page_starts", std::vector<size_t>()),
                             .is_piped = one.at("is_piped"),
                             .page_names = one.value("page_names", std::vector<std::string>())});
      time_ = note.value("time", time_);
      only_name_ = note.value("only_name", "");
      file.compression.method = note.value("method", file.compression.method);
      request_.start = nullptr;
    } catch (const std::exception&) {
      request_.start = service_.Open(path);
      messages.clear();
      documents.clear();
      attached_ = {};
    }
    messages_ = std::move(messages);
    request_.documents = std::move(documents);
    // It goes on as it was made, unless that would undo --context-shift.
    const bool is_exact = file.compression.method == DefaultMethod();
    request_.compression =
        request_.start || (is_exact && flags_.shifts_context) ? std::nullopt : std::optional(file.compression);
    last_ = {.cache = service_.Slots("").front().cache};
    Note("loaded " + std::to_string(file.tokens) + " tokens, kept by " + file.compression.method);
  }

  void ShowSources() {
    RequireTurn("give the sources of");
    if (request_.documents.empty() && !request_.start)
      throw InputError("sources need files that open the chat: give -f.");
    Request request = request_;
    request.prompt = kvsift::Chat{.messages = messages_, .time = time_};
    request.cites = true;
    const Interruptible interruptible;
    Ticket ticket = service_.Submit(request);
    std::optional<Update> update;
    while (!was_interrupted && !(update && update->is_done)) update = ticket.Next(kPoll);
    if (!update || !update->is_done) return Note("stopped");
    for (Source& source : update->progress.sources) source.file = source.file.empty() ? only_name_ : source.file;
    PrintSources("Sources:", update->progress.sources);
  }

  std::string Explain(const ContextOverflow& error) const { return WithSkimmingCommand(error, flags_, paths_); }

  void ShowStats() const {
    if (last_.cache.tokens_seen == 0) throw InputError("there is no cache yet.");
    NoteSummary(last_.cache, last_.timings);
    Note("the last turn read " + std::to_string(last_.timings.prompt.tokens + last_.skimming.tokens) +
         " tokens and reused " + std::to_string(last_.cached_tokens));
  }

 private:
  bool HasTurn() const { return messages_.size() >= 2; }
  void RequireTurn(const std::string& action) const {
    if (!HasTurn()) throw InputError("there is nothing to " + action + ".");
  }

  void Cite() {
    if (flags_.cites && (request_.start || !request_.documents.empty())) ShowSources();
  }

  bool Skims() const { return !request_.start && request_.compression.value_or(flags_.compression).Skims(); }

  /// Files that come later are skimmed with the first.
  void AddToSkim(Files files) {
    files.read.insert(files.read.begin(), request_.documents.begin(), request_.documents.end());
    if (files.read[0].name.empty()) files.read[0].name = only_name_;
    files.shows_names = files.shows_names || files.read.size() > 1;
    Compression compression = request_.compression.value_or(ConversationCompression(flags_));
    Document document = Document::FromFiles(model_, files, compression, flags_.prompt);
    if (flags_.uses_shelf) document.UseShelf(flags_.shelf);
    NoteEstimate(model_, flags_, files, document.estimate());
    if (!files.shows_names) only_name_ = std::exchange(files.read[0].name, "");
    request_.documents = std::move(files.read);
  }

  /// Returns false if it was stopped before the answer began.
  bool Answer(std::vector<Message> messages) {
    Request request = request_;
    request.prompt = kvsift::Chat{.messages = messages, .time = time_};
    const Interruptible interruptible;
    const Observer observer = TerminalObserver("reading", true);
    Ticket ticket = service_.Submit(request);
    Message answer{Role::kAssistant, ""};
    bool is_done = false;
    while (!is_done && !was_interrupted) {
      const std::optional<Update> update = ticket.Next(kPoll);
      if (!update) continue;
      const Reply& progress = update->progress;
      if (observer.on_progress && progress.timings.predicted.tokens == 0) {
        observer.on_progress(progress.timings.prompt.tokens, progress.prompt_tokens - progress.cached_tokens);
      }
      const ReplyText& added = update->added;
      observer.on_reasoning(added.reasoning);
      answer.reasoning += added.reasoning;
      observer.on_text(added.content);
      answer.content += added.content;
      is_done = update->is_done;
      if (is_done) last_ = progress;
    }
    Print("\n");
    is_done ? NoteAnswerStop(last_.stop, "the answer") : Note("stopped");
    if (is_done && !last_.cache.exact)
      Note("note: " + (Skims() && !request_.documents.empty() ? last_.cache.warning : "this answer is not exact."));
    if (!is_done && answer.content.empty()) return false;
    // A model may write a NUL, which no prompt may hold.
    std::erase(answer.content, '\0');
    std::erase(answer.reasoning, '\0');
    messages.push_back(std::move(answer));
    messages_ = std::move(messages);
    return true;
  }

  Model model_;
  const Flags& flags_;
  // A template may print the date, and all would be read again if that changed.
  int64_t time_ = std::time(nullptr);
  std::vector<std::string> paths_;  // Those of /read.
  std::string only_name_;           // Of a file that the model gets without it.
  Service service_;
  Request request_;
  std::vector<Message> messages_;
  Message attached_;  // The start of the next one.
  Reply last_;
};

/// Returns false to leave.
bool Obey(Conversation& conversation, const std::string& line) {
  const std::string name = line.substr(0, line.find_first_of(" \t"));
  const auto path = [&] {
    const size_t begin = line.find_first_not_of(" \t", name.size());
    if (begin == std::string::npos) throw InputError(name + " needs a file.");
    return line.substr(begin, line.find_last_not_of(" \t") + 1 - begin);
  };
  const std::map<std::string, std::function<void()>> actions = {{"/regen", [&] { conversation.Regenerate(); }},
                                                                {"/undo", [&] { conversation.Undo(); }},
                                                                {"/read", [&] { conversation.Attach({path()}); }},
                                                                {"/image", [&] { conversation.Show(path()); }},
                                                                {"/save", [&] { conversation.Save(path()); }},
                                                                {"/load", [&] { conversation.Load(path()); }},
                                                                {"/stats", [&] { conversation.ShowStats(); }},
                                                                {"/sources", [&] { conversation.ShowSources(); }},
                                                                {"/help", [] { Note(kHelp); }}};
  if (name == "/exit" || name == "/quit") return false;
  if (!actions.contains(name)) throw InputError("there is no such command; /help lists them.");
  actions.at(name)();
  return true;
}

}  // namespace

int Chat(const Flags& flags) {
  const Model model = LoadModel(flags);
  Conversation conversation(model, flags);
  if (IsTerminal(stdin)) Note("Type a message, or /help.");
  while (const std::optional<std::string> line = ReadMessage()) {
    if (line->find_first_not_of(" \t\n") == std::string::npos) continue;
    try {
      const bool is_escaped = line->starts_with("//");
      if (is_escaped || !line->starts_with('/')) {
        conversation.Say(line->substr(is_escaped ? 1 : 0));
      } else if (!Obey(conversation, *line)) {
        break;
      }
    } catch (const ContextOverflow& error) {
      Note("kvsift: " + conversation.Explain(error));
    } catch (const Error& error) {
      Note(std::string("kvsift: ") + error.what());
    }
  }
  return 0;
}

}  // namespace kvsift::cli

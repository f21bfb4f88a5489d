#include "service/request_checker.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "methods/advice.h"
#include "runtime/templates/chat_frame.h"
#include "runtime/templates/valid_chat.h"

namespace kvsift {
namespace {

/// A longer system prompt is taken for a document.
constexpr size_t kLongestPinned = 1024;
constexpr size_t kMaxAlternatives = 100;
constexpr size_t kMostAdvisedBudget = 4096;
/// A shorter message, such as "Why?", finds passages only with the one before it.
constexpr size_t kLeastQuestionBytes = 16;

std::vector<TokenRange> PinnedRanges(const ServedPrompt& prompt, const Plan& plan, std::optional<size_t> keep) {
  std::vector<TokenRange> wanted = prompt.frame;
  const size_t framed = Pins{wanted}.CountIn();
  if (keep) {
    wanted.push_back({0, std::min(*keep, prompt.tokens.size())});
  } else if (prompt.system.size() <=
             std::min(kLongestPinned, SaturatingSub(plan.budget.value_or(kKeepAll) / 2, framed))) {
    wanted.push_back(prompt.system);
  }
  std::ranges::sort(wanted, {}, &TokenRange::begin);
  std::vector<TokenRange> merged = {{0, 0}};
  for (const TokenRange range : wanted) {
    if (range.begin > merged.back().end && range.size() > 0) merged.push_back(range);
    if (range.size() > 0) merged.back().end = std::max(merged.back().end, range.end);
  }
  return merged;
}

void RequireInContext(size_t tokens, const Plan& plan, bool can_be_skimmed, std::string_view bound = "") {
  const size_t context = plan.context();
  if (tokens < context || plan.ExtendsContext()) return;
  const bool is_default = plan.asked.method.empty() && !plan.asked.ratio;
  const std::string remedy =
      can_be_skimmed ? Cat(", or start kvsift with `--method ", kSkimmingMethod,
                           "`, which answers from the passages that suit a question")
      : plan.shape.ropes.empty()
          ? ""
          : Cat(", or start kvsift with `--context-shift --budget ", std::min(context / 2, kMostAdvisedBudget), "`",
                is_default ? "" : " in place of any --method or --ratio", ", which goes on by evicting entries");
  throw ContextOverflow(Cat("request (", bound, tokens, " tokens) exceeds the available context size (", context,
                            " tokens): context_length_exceeded. Shorten it", remedy, "."),
                        tokens, context, can_be_skimmed);
}

Compression DefaultCompression(const ServiceOptions& options) {
  Compression compression = options.compression;
  TakeSkimRules(compression);
  // A reply that may never end must leave room for others.
  if (compression.endless && compression.method.empty() && compression.kv_memory && options.slots > 1)
    *compression.kv_memory /= 2;
  return compression;
}

std::string QuestionOf(const Chat& chat) {
  std::string question;
  for (const Message& message : chat.messages | std::views::reverse) {
    if (message.role == Role::kUser && question.size() < kLeastQuestionBytes)
      question = Cat(message.content, ' ', question);
  }
  return question;
}

Files AsFiles(std::vector<TextFile> documents) {
  const bool shows_names = documents.size() > 1 || !documents[0].name.empty();
  return {.read = std::move(documents), .shows_names = shows_names};
}

void RequireCompatible(const Chat& chat, const Sampling& sampling) {
  const bool continues = Continues(chat) && !chat.messages.back().content.empty();
  if (continues && (chat.tool_choice == ToolChoice::kRequired || !(sampling.grammar + sampling.json_schema).empty())) {
    throw InputError(
        "a reply that continues the last message cannot have a response_format, grammar or required tool.");
  }
  if (!chat.tools.empty() && chat.tool_choice != ToolChoice::kNone && !sampling.grammar.empty())
    throw InputError("grammar cannot be used with tools.");
}

}  // namespace

CheckedRequest CheckedRequest::Rereading(std::span<const Token> reply) const {
  ServedPrompt whole = prompt;
  whole.tokens.insert(whole.tokens.end(), reply.begin(), reply.end());
  return Rereading(std::move(whole), reply_start.value_or(prompt.tokens.size()));
}

CheckedRequest CheckedRequest::Rereading(ServedPrompt later, size_t seen) const {
  later.transcript = Transcript(plan.engine().vocabulary(), later.tokens, later.images);
  Transcript later_key = scope.Spell(plan.engine().vocabulary(), later.tokens, later.images);
  return {.prompt = std::move(later),
          .plan = plan,
          .scope = scope,
          .key = std::move(later_key),
          .document_end = document_end,
          .stored_tokens = stored_tokens,
          .pinned = pinned,
          .sampling = {.max_tokens = 0},
          .owner = owner,
          .reuses_cache = true,
          .line_limits = line_limits,
          .reply_start = seen,
          .is_foreseen = is_foreseen};
}

RequestChecker::RequestChecker(Model model, const ServiceOptions& options, const Ledger& ledger)
    : has_shelf_(options.shelf && options.store.empty()),
      model_(std::move(model)),
      format_(model_.engine(), {options.chat_template, options.jinja, options.template_arguments}),
      turn_end_(MakeChatFrame(model_.engine(), format_, "").suffix),
      ledger_(ledger),
      plan_(MakePlan(model_, DefaultCompression(options), true, &ledger_)),
      compression_(options.compression) {
  // While the model's files are surely there.
  model_.engine().fingerprint();
  if (const size_t bytes = plan_.PeakOf({.tokens = 1, .steps = 1}).most_bytes; bytes > ledger_.limit()) {
    throw InputError(Cat("--kv-memory ", FormatBytes(ledger_.limit()), " is too little memory: one token needs ",
                         FormatBytes(bytes), " on this model."));
  }
}

Plan RequestChecker::PlanOf(const Model& model, const Compression& compression) const {
  if (&model.engine() == &model_.engine() && compression == plan_.asked) return plan_;
  return MakePlan(model, compression, compression.method == plan_.asked.method, &ledger_);
}

Plan RequestChecker::SavedPlan(const CacheFile& file) const {
  return MakePlan(model_, file.info().compression, true, &ledger_);
}

bool RequestChecker::CanStartFrom(const CacheFile& file, const Plan& plan) const {
  if (!plan.engine().HasFingerprint(file.info().fingerprint)) return false;
  const Plan saved = SavedPlan(file);
  if (!saved.IsLossless() || !plan.IsLossless()) return CacheIdentity(saved) == CacheIdentity(plan);
  return saved.shape.key_type == plan.shape.key_type && saved.shape.value_type == plan.shape.value_type;
}

Plan RequestChecker::PlanOf(const Request& request) const {
  Compression compression = request.compression.value_or(plan_.asked);
  // With no documents, there is nothing to skim.
  if (request.compression) TakeSkimRules(compression);
  if (request.compression || request.adapter_scales || !request.start || !request.start->file)
    return PlanOf(request.adapter_scales ? model_.WithAdapterScales(*request.adapter_scales) : model_, compression);
  return CanStartFrom(*request.start->file, plan_) ? plan_ : SavedPlan(*request.start->file);
}

AppliedTemplate RequestChecker::ApplyTemplate(const Request& request) const {
  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (chat == nullptr) throw InputError("only a chat has a template.");
  request.sampling.Validate();
  return format_.Apply(*chat, {request.sampling.json_schema, request.splits_reasoning, request.reasoning_budget,
                               request.sampling.loosens_schema});
}

void RequestChecker::RequireMayFit(const Request& request, const Plan& plan) const {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  size_t tokens = 0;
  if (const auto* text = std::get_if<std::string>(&request.prompt)) tokens = vocabulary.LeastTokens(text->size());
  if (const auto* chat = std::get_if<Chat>(&request.prompt)) {
    // No token holds the texts of two messages.
    for (const Message& message : chat->messages) tokens += vocabulary.LeastTokens(Trim(message.content).size());
  }
  const bool can_be_skimmed = !request.documents.empty() && tokens < plan.context() / 2;
  for (const TextFile& file : request.documents) tokens += vocabulary.LeastTokens(Trim(file.text).size());
  RequireInContext(tokens, plan, can_be_skimmed, "at least ");
}

Request RequestChecker::WithStart(Request request, const Excerpt* excerpt) const {
  auto* chat = std::get_if<Chat>(&request.prompt);
  if (chat == nullptr) throw InputError("only a chat can have documents, or start from a saved cache.");
  if (request.start) {
    if (request.documents.empty()) return request;
    throw InputError("a chat that starts from a saved cache can have no other documents.");
  }
  std::string system;
  if (chat->tools.empty() && chat->messages.size() > 1 && chat->messages[0].role == Role::kSystem) {
    system = chat->messages[0].content;
    chat->messages.erase(chat->messages.begin());
  }
  ChatStart start{{MakeChatFrame(model_.engine(), format_, system, chat->time).prefix}};
  start.pinned = start.text.tokens.size();
  start.has_whole_files = excerpt == nullptr;
  if (excerpt != nullptr) {
    start.layout = excerpt->AppendTo(start.text.tokens);
  } else {
    PlaceFiles(model_, AsFiles(std::move(request.documents)), false, start.text.tokens, start.layout);
  }
  start.sequel = SequelOf(model_.engine(), format_, start.text.tokens, start.ending);
  request.start = std::make_shared<ChatStart>(std::move(start));
  return request;
}

ServedPrompt RequestChecker::PromptOf(const Request& request, std::optional<ReplyFormat>& format) const {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  if (const auto* tokens = std::get_if<std::vector<Token>>(&request.prompt))
    return PlainPrompt(vocabulary, *tokens, true);
  if (const auto* text = std::get_if<std::string>(&request.prompt)) {
    std::vector<Token> tokens = vocabulary.WithControl(*text);
    vocabulary.AddStart(tokens);
    return PlainPrompt(vocabulary, std::move(tokens), false);
  }
  const Chat& chat = std::get<Chat>(request.prompt);
  RequireCompatible(chat, request.sampling);
  AppliedTemplate applied = ApplyTemplate(request);
  format.emplace(std::move(applied.reply));
  const bool joins = chat.tools.empty() && chat.messages.front().role == Role::kUser;
  ServedPrompt prompt = request.start
                            ? ChatPromptAfter(model_.engine(), *request.start, std::move(applied.prompt), joins)
                            : ChatPrompt(model_.engine(), applied.prompt);
  prompt.turn_end = turn_end_;
  return prompt;
}

ServedPrompt RequestChecker::NextTurn(Request request, Message reply) const {
  std::vector<Message>& messages = std::get<Chat>(request.prompt).messages;
  // A client that has sent no thoughts back will not start now.
  const auto is_reply = [](const Message& message) { return message.role == Role::kAssistant; };
  if (std::ranges::any_of(messages, is_reply) &&
      std::ranges::all_of(messages, &std::string::empty, &Message::reasoning))
    reply.reasoning.clear();
  messages.push_back(std::move(reply));
  messages.push_back({Role::kUser, "A"});
  // What is the same whatever comes next.
  std::optional<ReplyFormat> format;
  ServedPrompt prompt = PromptOf(request, format);
  messages.back().content = "0";
  prompt.tokens.erase(std::ranges::mismatch(prompt.tokens, PromptOf(request, format).tokens).in1, prompt.tokens.end());
  prompt.question_start = prompt.tokens.size();
  return prompt;
}

void RequestChecker::RequireFitsMemory(const Plan& plan, const ServedPrompt& prompt,
                                       std::optional<size_t> max_tokens) const {
  const size_t tokens = prompt.tokens.size();
  const size_t steps = std::max<size_t>(std::min(max_tokens.value_or(1), SaturatingSub(plan.context(), tokens)), 1);
  const Peak peak = plan.PeakOf({.tokens = tokens, .steps = steps});
  const std::string need =
      Cat("the request's ", tokens, " tokens", steps > 1 ? Cat(" and a reply of ", steps) : "", " need ");
  if (peak.most_bytes > ledger_.limit()) {
    throw InputError(Cat(need, FormatBytes(peak.most_bytes), " of cache with ", plan.name, ", and --kv-memory is ",
                         FormatBytes(ledger_.limit()),
                         plan.method.scorer && plan.chunk == 0
                             ? ". Shorten it, or give --chunk 512 to cut while reading."
                             : ". Shorten it, or keep fewer entries."));
  }
  if (const size_t most = ledger_.disk_limit().value_or(SIZE_MAX); peak.disk_bytes > most)
    throw InputError(Cat(need, FormatBytes(peak.disk_bytes), " on disk, and --spill-size is ", FormatBytes(most), "."));
}

size_t RequestChecker::CountTokens(const Request& request) const {
  std::optional<ReplyFormat> format;
  return PromptOf(request.start || !request.documents.empty() ? WithStart(request) : request, format).tokens.size();
}

CheckedRequest RequestChecker::Check(const Request& request) const {
  if (!request.start && request.documents.empty()) {
    if (request.cites) throw InputError("sources need documents.");
    return CheckStarted(request);
  }
  const Compression asked = request.compression.value_or(compression_);
  Compression reading = asked;
  if (const std::optional<SkimRules> rules = TakeSkimRules(reading); rules && !request.start)
    return CheckSkimmed(request, *rules, asked.method);
  RequireMayFit(request, PlanOf(request));
  CheckedRequest checked = CheckWithDocuments(request);
  if (has_shelf_ && !request.start && std::ranges::none_of(request.documents, &TextFile::is_piped))
    checked.stored_tokens = checked.document_end;
  return checked;
}

CheckedRequest RequestChecker::CheckWithDocuments(const Request& request, const Excerpt* excerpt) const {
  Request started = WithStart(request, excerpt);
  return request.cites ? CheckCitation(std::move(started)) : CheckStarted(started);
}

CheckedRequest RequestChecker::CheckSkimmed(Request request, SkimRules rules, const std::string& method) const {
  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (chat == nullptr) throw InputError("only a chat can have documents.");
  const bool is_piped = std::ranges::any_of(request.documents, &TextFile::is_piped);
  std::vector<Token> tokens;
  Layout layout;
  PlaceFiles(model_, AsFiles(std::exchange(request.documents, {})), false, tokens, layout);
  if (layout.empty()) throw InputError("the documents are empty.");
  const auto with = [this, request, method](const Excerpt& excerpt) {
    CheckedRequest checked = CheckWithDocuments(request, &excerpt);
    // The next question will have other passages.
    checked.foresee = nullptr;
    checked.stored_tokens = 0;
    checked.share_seen = excerpt.share;
    checked.skimming_method = method;
    return checked;
  };
  auto task = std::make_shared<SkimTask>(SkimText(model_.engine(), tokens, std::move(layout), rules), QuestionOf(*chat),
                                         std::ranges::count(chat->messages, Role::kUser, &Message::role) == 1, is_piped,
                                         memo_, with);
  tokens.resize(std::min(tokens.size(), task->text.rules().room));
  CheckedRequest checked = with({std::move(tokens)});
  checked.skim = std::move(task);
  return checked;
}

CheckedRequest RequestChecker::CheckCitation(Request request) const {
  std::vector<Message>& messages = std::get<Chat>(request.prompt).messages;
  if (messages.size() < 2 || messages.back().role != Role::kAssistant)
    throw InputError("sources need a question, and the assistant's answer as the last message.");
  std::vector<Token> answer = model_.Tokenize(messages.back().content);
  messages.pop_back();
  // The answer takes the room that it took when it was made.
  request.sampling = {.max_tokens = answer.size()};
  CheckedRequest checked = CheckStarted(request);
  ServedPrompt& prompt = checked.prompt;
  checked.foresee = nullptr;
  checked.citation = {prompt.tokens.back(), std::move(answer), request.start->layout};
  prompt.tokens.pop_back();
  prompt.transcript = Transcript(model_.engine().vocabulary(), prompt.tokens, prompt.images);
  checked.key = checked.scope.Spell(model_.engine().vocabulary(), prompt.tokens, prompt.images);
  return checked;
}

CheckedRequest RequestChecker::CheckStarted(const Request& request) const {
  request.sampling.Validate();
  if (request.alternatives > kMaxAlternatives) {
    throw InputError(Cat("at most ", kMaxAlternatives, " log probabilities can come with a token."));
  }
  Plan plan = PlanOf(request);
  std::optional<ReplyFormat> format;
  RequireMayFit(request, plan);
  ServedPrompt prompt = PromptOf(request, format);
  RequireInContext(prompt.tokens.size(), plan,
                   request.start && request.start->has_whole_files &&
                       prompt.tokens.size() < request.start->text.tokens.size() + plan.context() / 2);
  RequireFitsMemory(plan, prompt, request.sampling.max_tokens);
  std::vector<TokenRange> pinned = PinnedRanges(prompt, plan, request.keep);
  if (plan.conventions.holds_pins) plan.RequireRoomFor(Pins{pinned}.CountIn());
  Scope scope(plan, request.owner,
              Cat(prompt.is_chat    ? "chat"
                  : prompt.is_exact ? "tokens"
                                    : "text",
                  request.keep ? Cat(' ', *request.keep) : ""));
  Transcript key = scope.Spell(model_.engine().vocabulary(), prompt.tokens, prompt.images);
  const auto* chat = std::get_if<Chat>(&request.prompt);
  const bool foresees =
      chat != nullptr && !Continues(*chat) && request.reuses_cache && plan.IsLossless() && !plan.is_approximate;
  const size_t least_moved_run = request.reuses_cache && plan.CanMoveEntries() ? request.least_moved_run : 0;
  return {.prompt = std::move(prompt),
          .plan = std::move(plan),
          .scope = std::move(scope),
          .key = std::move(key),
          .document_end = request.start ? request.start->text.tokens.size() : 0,
          .stored_tokens = has_shelf_ ? 0 : SIZE_MAX,
          .pinned = std::move(pinned),
          .sampling = request.sampling,
          .format = std::move(format),
          .stop_strings = request.stop_strings,
          .alternatives = request.alternatives,
          .owner = request.owner,
          .slot = request.slot,
          .reuses_cache = request.reuses_cache,
          .weighs_after_sampling = request.weighs_after_sampling,
          .line_limits = {request.least_indent, request.most_seconds},
          .least_moved_run = least_moved_run,
          .foresee = foresees ? std::bind_front(&RequestChecker::NextTurn, this, request)
                              : decltype(CheckedRequest::foresee)()};
}

}  // namespace kvsift

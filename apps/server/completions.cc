// Submits a request in any protocol, and gives its replies whole or as a stream.
#include <chrono>
#include <memory>

#include "kvsift/error.h"
#include "kvsift/schema.h"
#include "server/form.h"

namespace kvsift::server {
namespace {

using Clock = std::chrono::steady_clock;

/// How soon a client that has gone is noticed.
constexpr std::chrono::milliseconds kPoll(50);
constexpr const char* kEventStream = "text/event-stream";

struct Pending {
  Ticket ticket;
  std::unique_ptr<Form> form;
  bool is_done = false;
  bool is_in_call = false;
  std::shared_ptr<const Request> promised = {};
  std::vector<ToolCall> streamed = {};

  Reply Checked(Reply reply) const {
    RequireValidReply(*promised, reply);
    for (size_t index = 0; index < std::min(streamed.size(), reply.tool_calls.size()); ++index) {
      if (streamed[index].name != reply.tool_calls[index].name ||
          streamed[index].arguments != reply.tool_calls[index].arguments)
        throw Error("a call changed after its start was sent. Ask again without a stream.");
    }
    return reply;
  }

  /// A client may run a call as soon as something follows it, so that is when it is checked.
  void Follow(const ReplyText& added) {
    const auto check = [&](const std::string& /*text*/) {
      if (std::exchange(is_in_call, false) && Json::accept(streamed.back().arguments))
        RequireValidReply(*promised, {.tool_calls = {streamed.back()}});
    };
    InOrder(added, check, check, [&](const CallPart& part) {
      if (part.index == streamed.size()) {
        check("");
        streamed.push_back({part.added.name, ""});
      }
      streamed.back().arguments += part.added.arguments;
      is_in_call = true;
    });
  }
};

/// Only what a reply is checked against, since the rest may be large.
Request PromisesOf(const Request& request) {
  Chat strict;
  if (const auto* chat = std::get_if<Chat>(&request.prompt))
    std::ranges::copy_if(chat->tools, std::back_inserter(strict.tools), &Tool::is_strict);
  return {.prompt = std::move(strict),
          .sampling = {.json_schema = request.sampling.json_schema},
          .has_strict_schema = request.has_strict_schema};
}

/// The copies of a prompt wait for the first to read it, and then fork its checkpoint.
std::vector<Pending> SubmitAll(const Backend& backend, const Call& call, const Completion& completion) {
  const size_t count = std::max<size_t>(1, completion.prompts.size()) * completion.copies;
  call.memory->HoldCopies(count);
  std::vector<Request> requests(count, completion.request);
  for (size_t index = 0; index < count; ++index) {
    Request& request = requests[index];
    const size_t copy = index % completion.copies;
    if (!completion.prompts.empty()) request.prompt = completion.prompts[index / completion.copies];
    if (request.sampling.seed && *request.sampling.seed != UINT32_MAX) *request.sampling.seed += copy;
    if (copy > 0) {
      request.reuses_cache = true;
      request.slot.reset();
    }
  }
  std::vector<Pending> all;
  const auto promised = std::make_shared<Request>(PromisesOf(completion.request));
  const std::string id = "chatcmpl-" + RandomId();
  for (Ticket& ticket : backend.service.SubmitAll(requests)) {
    const size_t index = all.size();
    Pending& pending = all.emplace_back(std::move(ticket));
    pending.promised = promised;
    if (completion.dialect == Dialect::kMessages) {
      pending.form = MessagesForm(backend);
    } else if (completion.dialect == Dialect::kResponses) {
      pending.form = ResponsesForm(backend, completion);
    } else {
      pending.form = CompletionForm(backend, completion, requests[index], index, id);
    }
  }
  return all;
}

std::string Framed(const std::vector<Json>& events, Dialect dialect) {
  const bool is_named = dialect == Dialect::kMessages || dialect == Dialect::kResponses;
  std::string text;
  for (const Json& event : events)
    text += (is_named ? "event: " + event.value("type", "error") + '\n' : "") + "data: " + apps::Dump(event) + "\n\n";
  return text;
}

/// For the exception that is being handled.
std::string FailureEvents(Form& form, Dialect dialect, RequestLog& log) {
  const Answer error = AnswerForException();
  log.failure = Json::parse(error.body)["error"]["message"];
  return Framed(form.Failure(error), dialect);
}

/// Waits only for the first that is under way.
std::string NewEvents(std::vector<Pending>& all, Dialect dialect, RequestLog& log) {
  std::string events;
  std::chrono::milliseconds patience = kPoll;
  log.replies.resize(all.size());
  for (size_t index = 0; index < all.size(); ++index) {
    Pending& pending = all[index];
    while (const std::optional<Update> update =
               pending.is_done ? std::nullopt : pending.ticket.Next(std::exchange(patience, {}))) {
      pending.is_done = update->is_done;
      log.replies[index] = update->progress;
      pending.Follow(update->added);
      const Reply reply = update->is_done ? pending.Checked(pending.ticket.Finish()) : Reply();
      events += Framed(pending.form->Events(*update, update->is_done ? &reply : nullptr), dialect);
      if (all.size() == 1) break;
    }
  }
  return events;
}

void Stream(std::vector<Pending>& all, Dialect dialect, int64_t ping_seconds, RequestLog& log, const Sender& send) {
  for (Clock::time_point last_sent = Clock::now();;) {
    std::string events;
    bool is_done = true;
    try {
      events = NewEvents(all, dialect, log);
      is_done = std::ranges::all_of(all, &Pending::is_done);
      if (is_done && (dialect == Dialect::kChat || dialect == Dialect::kText)) events += "data: [DONE]\n\n";
    } catch (const std::exception&) {
      events = FailureEvents(*all[0].form, dialect, log);
    }
    // It keeps proxies and clients waiting through a long prompt.
    if (events.empty() && ping_seconds > 0 && Clock::now() - last_sent > std::chrono::seconds(ping_seconds)) {
      events = Framed(all[0].form->Pings(), dialect);
      if (events.empty()) events = ":\n\n";
    }
    if (!events.empty()) last_sent = Clock::now();
    const bool is_heard = send(events);
    if (!is_heard && !is_done) log.failure = "the client has gone.";
    if (!is_heard || is_done) return;
  }
}

/// OpenAI's replies share one envelope, which counts each prompt once.
Json Joined(Json replies, const Completion& completion) {
  if (replies.size() > 1 && completion.dialect == Dialect::kNative) return replies;
  Json whole = std::move(replies[0]);
  for (size_t index = 1; index < replies.size(); ++index) {
    whole["choices"].push_back(replies[index]["choices"][0]);
    const auto add = [&](const char* to, const char* from) {
      whole["usage"][to] = whole["usage"][to].get<size_t>() + replies[index]["usage"][from].get<size_t>();
    };
    const bool is_new_prompt = index % completion.copies == 0;
    add("completion_tokens", "completion_tokens");
    add("total_tokens", is_new_prompt ? "total_tokens" : "completion_tokens");
    if (is_new_prompt) add("prompt_tokens", "prompt_tokens");
  }
  return whole;
}

}  // namespace

Reply Await(Ticket& ticket, const Call& call) {
  Reply& progress = call.log->replies.emplace_back();
  while (true) {
    const std::optional<Update> update = ticket.Next(kPoll);
    if (update) progress = update->progress;
    if (update && update->is_done) return ticket.Finish();
    if (call.has_hung_up()) throw Cancelled();
  }
}

Answer Complete(const Backend& backend, const Call& call, const Completion& completion) {
  const auto all = std::make_shared<std::vector<Pending>>();
  try {
    *all = SubmitAll(backend, call, completion);
  } catch (const ContextOverflow&) {
    // Codex shortens a conversation only for the event.
    if (completion.dialect != Dialect::kResponses || !completion.options.streams) throw;
    return {FailureEvents(*ResponsesForm(backend, completion), completion.dialect, *call.log), 200, kEventStream};
  }
  call.memory->EndWork(all->size());
  if (completion.options.streams) {
    return {.type = kEventStream,
            .stream = [all, dialect = completion.dialect, ping = completion.options.ping_seconds,
                       log = call.log](const Sender& send) { Stream(*all, dialect, ping, *log, send); }};
  }
  Json replies = Json::array();
  for (Pending& pending : *all) replies.push_back(pending.form->Whole(pending.Checked(Await(pending.ticket, call))));
  return {apps::Dump(Joined(std::move(replies), completion))};
}

}  // namespace kvsift::server

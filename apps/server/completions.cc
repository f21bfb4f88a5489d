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

struct Pending {
  Ticket ticket;
  std::unique_ptr<Form> form;
  bool is_done = false;
  std::shared_ptr<const Request> promised = {};

  Reply Checked(Reply reply) const {
    RequireValidReply(*promised, reply);
    return reply;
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

std::string Framed(const Json& event, Dialect dialect) {
  const bool is_named = dialect == Dialect::kMessages || dialect == Dialect::kResponses;
  return (is_named ? "event: " + event.value("type", "error") + '\n' : "") + "data: " + apps::Dump(event) + "\n\n";
}

/// Waits only for the first that is under way.
std::string NewEvents(std::vector<Pending>& all, Dialect dialect) {
  std::string events;
  std::chrono::milliseconds patience = kPoll;
  for (Pending& pending : all) {
    while (const std::optional<Update> update =
               pending.is_done ? std::nullopt : pending.ticket.Next(std::exchange(patience, {}))) {
      pending.is_done = update->is_done;
      const Reply reply = update->is_done ? pending.Checked(pending.ticket.Finish()) : Reply();
      for (const Json& event : pending.form->Events(*update, update->is_done ? &reply : nullptr))
        events += Framed(event, dialect);
      if (all.size() == 1) break;
    }
  }
  return events;
}

void Stream(std::vector<Pending>& all, Dialect dialect, int64_t ping_seconds, const Sender& send) {
  for (Clock::time_point last_sent = Clock::now();;) {
    std::string events;
    bool is_done = true;
    try {
      events = NewEvents(all, dialect);
      is_done = std::ranges::all_of(all, &Pending::is_done);
      if (is_done && (dialect == Dialect::kChat || dialect == Dialect::kText)) events += "data: [DONE]\n\n";
    } catch (const std::exception&) {
      events = Framed(all[0].form->Failure(AnswerForException()), dialect);
    }
    // A comment keeps proxies and clients waiting through a long prompt.
    if (events.empty() && ping_seconds > 0 && Clock::now() - last_sent > std::chrono::seconds(ping_seconds))
      events = ":\n\n";
    if (!events.empty()) last_sent = Clock::now();
    if (!send(events) || is_done) return;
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
  while (!ticket.Next(kPoll).value_or(Update()).is_done) {
    if (call.has_hung_up()) throw Cancelled();
  }
  return ticket.Finish();
}

Answer Complete(const Backend& backend, const Call& call, const Completion& completion) {
  const auto all = std::make_shared<std::vector<Pending>>(SubmitAll(backend, call, completion));
  call.memory->EndWork(all->size());
  if (completion.options.streams) {
    return {.type = "text/event-stream",
            .stream = [all, dialect = completion.dialect, ping = completion.options.ping_seconds](const Sender& send) {
              Stream(*all, dialect, ping, send);
            }};
  }
  Json replies = Json::array();
  for (Pending& pending : *all) replies.push_back(pending.form->Whole(pending.Checked(Await(pending.ticket, call))));
  return {apps::Dump(Joined(std::move(replies), completion))};
}

}  // namespace kvsift::server

#include <chrono>
#include <memory>

#include "kvsift/error.h"
#include "server/reply_form.h"

namespace kvsift::server {
namespace {

using Clock = std::chrono::steady_clock;

/// How soon a client that has gone is noticed.
constexpr std::chrono::milliseconds kPoll(50);
/// A comment keeps proxies and clients waiting through a long prompt.
constexpr std::chrono::seconds kPingInterval(15);

std::string Event(const std::string& data) { return "data: " + data + "\n\n"; }

std::string EventsFor(const Update& update, Ticket& ticket, ReplyForm& form) {
  const Reply reply = update.is_done ? ticket.Finish() : Reply();
  std::string events;
  for (const Json& event : form.Events(update, update.is_done ? &reply : nullptr)) events += Event(apps::Dump(event));
  if (update.is_done && form.ends_with_done()) events += Event("[DONE]");
  return events;
}

void Stream(Ticket& ticket, ReplyForm& form, const Sender& send) {
  for (Clock::time_point last_sent = Clock::now();;) {
    std::string events;
    bool is_done = true;
    try {
      const std::optional<Update> update = ticket.Next(kPoll);
      is_done = update && update->is_done;
      if (update) events = EventsFor(*update, ticket, form);
    } catch (const std::exception&) {
      events = Event(AnswerForException().body);
      is_done = true;
    }
    if (events.empty() && Clock::now() - last_sent > kPingInterval) events = ":\n\n";
    if (!events.empty()) last_sent = Clock::now();
    if (!send(events) || is_done) return;
  }
}

Answer Complete(const Backend& backend, const Call& call, Dialect dialect) {
  const Completion completion = ReadCompletion(backend, call, dialect);
  const auto ticket = std::make_shared<Ticket>(backend.service.Submit(completion.request));
  ReplyForm form(backend, completion);
  if (completion.options.streams) {
    return {.type = "text/event-stream", .stream = [=](const Sender& send) mutable { Stream(*ticket, form, send); }};
  }
  while (!ticket->Next(kPoll).value_or(Update()).is_done) {
    if (call.has_hung_up()) throw Cancelled();
  }
  return {apps::Dump(form.Whole(ticket->Finish()))};
}

}  // namespace

Answer ChatCompletion(const Backend& backend, const Call& call) { return Complete(backend, call, Dialect::kChat); }

Answer TextCompletion(const Backend& backend, const Call& call) { return Complete(backend, call, Dialect::kText); }

Answer NativeCompletion(const Backend& backend, const Call& call) { return Complete(backend, call, Dialect::kNative); }

}  // namespace kvsift::server

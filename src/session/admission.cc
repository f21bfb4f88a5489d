#include "session/admission.h"

#include "kvsift/bytes.h"
#include "methods/advice.h"
#include "platform/machine.h"
#include "session/planner.h"

namespace kvsift {
namespace {

/// In few texts are there fewer.
constexpr size_t kBytesPerToken = 3;

/// The flags that would let a text of so many tokens be read.
std::string AdviceFor(const Plan& plan, size_t tokens) {
  constexpr size_t kAnswerRoom = 1024;
  const size_t trained = plan.model.info().trained_context;
  const size_t enough = std::min(trained, RoundUp(tokens + kAnswerRoom, kAnswerRoom));
  return Cat(tokens < trained ? Cat("Give -c ", enough, ", or else ") : "", kAdviceForLongTexts);
}

void RequireFits(const Sequence& sequence, size_t tokens, size_t peak_entries, bool renumbers) {
  const size_t context = sequence.plan->context();
  const size_t used = sequence.cache.context_used() + tokens;
  if (sequence.cache.tokens_seen() + tokens > kMaxTokens)
    throw InputError(Cat("a sequence may have at most ", kMaxTokens, " tokens."));
  if (used <= context || sequence.plan->is_endless()) return;
  if (!renumbers)
    throw ContextOverflow(Cat("the text has ", used, " tokens, which is longer than the context of ", context, ". ",
                              AdviceFor(*sequence.plan, used)),
                          used, context);
  if (peak_entries > context)
    throw InputError(Cat("the ", peak_entries, " entries kept and being read are longer than the context of ", context,
                         ". Keep fewer, or lower --chunk."));
}

}  // namespace

void RequireMayFit(const Plan& plan, size_t text_bytes) {
  if (plan.ExtendsContext() || plan.engine().vocabulary().LeastTokens(text_bytes) <= plan.context()) return;
  throw InputError(Cat("a text of ", FormatBytes(text_bytes), " is longer than the context of ", plan.context(), ". ",
                       AdviceFor(plan, text_bytes / kBytesPerToken)));
}

void RequireReadable(const Sequence& sequence, std::span<const Token> context, std::span<const Token> question,
                     size_t pinned) {
  const TokenCache& cache = sequence.cache;
  const Vocabulary& vocabulary = sequence.plan->engine().vocabulary();
  for (const std::span<const Token> part : {context, question}) {
    for (const Token& token : part) {
      if (!cache.images().CanRead(token)) vocabulary.RequireValid({&token, 1});
    }
  }
  if (const auto& prefix = sequence.plan->asked.replay_prefix) vocabulary.RequireValid(*prefix);
  if (pinned > context.size()) throw InputError(Cat("cannot pin ", pinned, " of ", context.size(), " tokens."));
  const bool is_document = !context.empty();
  const Plan plan =
      is_document && sequence.plan->TakesQuestion() ? PlanForQuestion(*sequence.plan, question.size()) : *sequence.plan;
  if (is_document && plan.conventions.holds_pins) plan.RequireRoomFor(pinned + sequence.pins.CountIn());

  const size_t tokens = context.size() + question.size();
  const Peak peak = plan.PeakOf({cache.tokens_seen(), sequence.held_entries(), tokens, 0, is_document});
  RequireFits(sequence, tokens, peak.entries, plan.ExtendsContext());
  const bool cuts =
      is_document ? plan.KeepAfterReading(cache.tokens_seen() + tokens).has_value() : plan.budget.has_value();
  if (cuts && plan.Rereads() && plan.shape.ropes.empty() &&
      cache.context_used() + tokens + kReplayPromptRoom >= plan.model.info().trained_context)
    throw InputError(
        Cat("the text leaves no room in the model's context for ", plan.name, " to repeat it. Use another --method."));
  if (peak.least_bytes > plan.byte_limit)
    throw InputError(Cat("--kv-memory ", FormatBytes(plan.byte_limit), " is too little memory: ", plan.name, " needs ",
                         FormatBytes(peak.least_bytes), " for this text",
                         plan.method.scorer && plan.chunk == 0 ? ", which it reads whole before it cuts." : "."));
  // The system would grant the pages, and kill the process when it came to touch them.
  if (const size_t available = AvailableBytes().value_or(peak.least_bytes);
      SaturatingSub(peak.least_host_bytes, cache.bytes(true)) > available)
    throw MemoryError(Cat("too little memory: the cache needs ", FormatBytes(peak.least_bytes), " and the machine has ",
                          FormatBytes(available), " free. Bound it with --kv-memory."));
  if (peak.disk_bytes > 0) cache.ledger()->RequireDisk(SaturatingSub(peak.disk_bytes, cache.full().disk_bytes()));
}

void RequireDecodable(const Sequence& sequence, std::span<const Token> tokens) {
  const Plan& plan = *sequence.plan;
  plan.engine().vocabulary().RequireValid(tokens);
  RequireFits(sequence, tokens.size(), plan.budget.value_or(0) + 1, plan.budget && plan.method.Renumbers());
}

void RequireAnswerable(const Sequence& sequence, std::span<const Token> context, std::span<const Token> question,
                       size_t pinned) {
  const Plan& plan = *sequence.plan;
  if (sequence.cache.tokens_seen() == 0)
    RequireReadable(sequence, context, question.first(plan.ReadsPerQuestion() ? question.size() : 0), pinned);
  const size_t kept = std::min(context.size(), plan.KeepAfterReading(context.size()).value_or(kKeepAll));
  const size_t used = (plan.ExtendsContext() ? kept : context.size()) + question.size();
  if (used >= plan.context())
    throw InputError(Cat("the document and the question take ", used,
                         " positions, which leaves no room for an answer in the context of ", plan.context(), "."));
  if (!plan.budget || plan.TakesQuestion()) return;
  const size_t room = *plan.budget - kept + plan.answer_room;
  if (question.size() + kLeastAnswerRoom <= room) return;
  throw InputError(Cat("a question of ", question.size(), " tokens and its answer do not fit in the ", room,
                       " entries beside the document. Raise --chunk or ", plan.SizeFlag(), "."));
}

std::optional<size_t> RoomForAnswers(const Sequence& sequence) {
  const Plan& plan = *sequence.plan;
  const bool is_limited = plan.byte_limit != PagePool::kNoLimit;
  // A byte limit has room for the bounded layers of just one fork.
  if (is_limited && !plan.shape.bounded.empty()) return 0;
  if (plan.budget) return SaturatingSub(*plan.budget + plan.answer_room, sequence.held_entries());
  if (!is_limited) return std::nullopt;
  return SaturatingSub(plan.byte_limit, sequence.cache.bytes()) / plan.shape.page_row_bytes() * kPageEntries;
}

}  // namespace kvsift

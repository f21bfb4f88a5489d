#include "session/admission.h"

#include "kvsift/bytes.h"
#include "methods/advice.h"
#include "platform/machine.h"
#include "session/planner.h"

namespace kvsift {
namespace {

/// In few texts are there fewer.
constexpr size_t kBytesPerToken = 3;

/// Flags that let any text be read, by evicting.
std::string ExtendingFlags(const Plan& plan) {
  constexpr size_t kMostAdvised = 2048;
  const size_t size = std::min(plan.context() / 4, kMostAdvised);
  return Cat("--method ", kExtendingMethod, " --budget ", size, " --chunk ", size);
}

/// With the flags that would let a text of so many tokens be read.
[[noreturn]] void FailAsTooLong(const Plan& plan, const std::string& subject, size_t tokens, bool can_be_skimmed) {
  constexpr size_t kAnswerRoom = 1024;
  const size_t trained = plan.model.info().trained_context;
  std::vector<std::string> remedies;
  if (tokens < trained) remedies.push_back(Cat("-c ", std::min(trained, RoundUp(tokens + kAnswerRoom, kAnswerRoom))));
  if (can_be_skimmed) {
    remedies.push_back(Cat("--method ", kSkimmingMethod, ", which answers from the passages that suit a question"));
  } else if (!plan.shape.ropes.empty()) {
    remedies.push_back(ExtendingFlags(plan) + ", which forgets most of it");
  }
  throw ContextOverflow(Cat(subject, " is longer than the context of ", plan.context(), ". ",
                            remedies.empty() ? "Shorten it" : "Give " + Join(remedies, ", or else "), "."),
                        tokens, plan.context(), can_be_skimmed);
}

void RequireFits(const Sequence& sequence, size_t tokens, size_t peak_entries, bool renumbers) {
  const Plan& plan = *sequence.plan;
  const size_t used = sequence.cache.context_used() + tokens;
  if (sequence.cache.tokens_seen() + tokens > kMaxTokens)
    throw InputError(Cat("a sequence may have at most ", kMaxTokens, " tokens."));
  if (used <= plan.context() || plan.is_endless()) return;
  if (!renumbers) FailAsTooLong(plan, Cat("the text has ", used, " tokens, which"), used, false);
  if (peak_entries > plan.context())
    throw InputError(Cat("the ", peak_entries, " entries kept and being read are longer than the context of ",
                         plan.context(), ". For its size, give --budget ", plan.context() / 4, " --chunk ",
                         plan.context() / 4, "."));
}

}  // namespace

void RequireMayFit(const Plan& plan, size_t text_bytes, bool can_be_skimmed) {
  if (plan.ExtendsContext() || plan.engine().vocabulary().LeastTokens(text_bytes) <= plan.context()) return;
  FailAsTooLong(plan, Cat("a text of ", FormatBytes(text_bytes)), text_bytes / kBytesPerToken, can_be_skimmed);
}

void RequireFitsUnskimmed(const Plan& plan, size_t tokens) {
  if (tokens <= plan.context() || plan.is_endless()) return;
  if (!plan.ExtendsContext() || plan.PeakOf({.tokens = tokens}).entries > plan.context())
    FailAsTooLong(plan, Cat("the text has ", tokens, " tokens, which"), tokens, true);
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
    throw ContextOverflow(
        Cat("the document and the question take ", used,
            " positions, which leaves no room for an answer in the context of ", plan.context(), "."),
        used, plan.context(),
        sequence.cache.tokens_seen() == 0 && sequence.cache.images().empty() && 2 * question.size() < context.size());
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

// What is checked before a sequence changes, so that bad input costs nothing.
#include <algorithm>

#include "base/machine.h"
#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
#include "session/sequence.h"
#include "session/sizing.h"

namespace kvsift {
namespace {

constexpr std::string_view kWayOut = "--method finch or 'keyrerotation(METHOD)' with a --budget reads longer texts.";

}  // namespace

void Sequence::RequireMayFit(size_t text_bytes) const {
  const size_t context = model_.info().context;
  if (policy_.ExtendsContext() || model_.engine().vocabulary().LeastTokens(text_bytes) <= context) return;
  throw InputError(
      Cat("a text of ", FormatBytes(text_bytes), " is longer than the context of ", context, ". ", kWayOut));
}

void Sequence::RequireFits(size_t tokens, size_t peak_entries, bool renumbers) const {
  const size_t context = model_.info().context;
  if (tokens_.size() + tokens > kMaxTokens)
    throw InputError(Cat("a sequence may have at most ", kMaxTokens, " tokens."));
  if (ContextUsed() + tokens <= context || policy_.is_endless) return;
  if (!renumbers) {
    throw ContextOverflow(Cat("the text has ", ContextUsed() + tokens, " tokens, which is longer than the context of ",
                              context, ". ", kWayOut),
                          ContextUsed() + tokens, context);
  }
  if (peak_entries > context) {
    throw InputError(Cat("the ", peak_entries, " entries kept and being read are longer than the context of ", context,
                         ". Keep fewer, or lower --chunk."));
  }
}

void Sequence::RequireReadable(std::span<const Token> context, std::span<const Token> question, size_t pinned) const {
  for (const std::span<const Token> part : {context, question}) {
    for (const Token& token : part) {
      const bool is_patch = ImageParts::IsPatch(token) && images_.Has(token) && images_.Of(token).content;
      if (!is_patch) model_.engine().vocabulary().RequireValid({&token, 1});
    }
  }
  if (policy_.asked.replay_prefix) model_.engine().vocabulary().RequireValid(*policy_.asked.replay_prefix);
  if (pinned > context.size()) throw InputError(Cat("cannot pin ", pinned, " of ", context.size(), " tokens."));
  const bool is_guided = policy_.TakesQuestion() && !context.empty();
  const Policy policy = is_guided ? policy_.ForQuestion(question.size()) : policy_;
  if (policy.protects) {
    for (const TokenRange range : pinned_) pinned += range.end - range.begin;
    if (!context.empty()) policy.RequireRoomFor(pinned);
  }

  const size_t tokens = context.size() + question.size();
  const auto keep = context.empty() ? policy.budget : policy.KeepAfterReading(tokens_.size() + tokens);
  const size_t peak = PeakEntries(policy, cache_.mean_entries(), tokens, keep);
  RequireFits(tokens, peak, policy.ExtendsContext());
  const size_t entries = peak + ReplayedEntries(policy, tokens_.size() + tokens, keep);
  const size_t bytes = entries * policy.shape.page_row_bytes() / kPageEntries;
  const bool has_learned_positions = model_.engine().facts().ropes.empty();
  if (keep && !policy.method.replays.empty() && has_learned_positions &&
      ContextUsed() + tokens + kReplayPromptRoom >= model_.info().trained_context) {
    throw InputError(Cat("the text leaves no room in the model's context for ", policy.name,
                         " to repeat it. Use another --method."));
  }
  if (bytes > policy.byte_limit) {
    throw InputError(Cat("--kv-memory ", FormatBytes(policy.byte_limit), " is too little memory: ", policy.name,
                         " needs ", FormatBytes(bytes), " for this text."));
  }
  // The system would grant the pages, and kill the process when it came to touch them.
  const size_t available = AvailableBytes().value_or(bytes);
  if (Excess(entries * policy.shape.host_row_bytes() / kPageEntries, cache_.bytes() - cache_.device_bytes()) >
      available) {
    throw MemoryError(Cat("too little memory: the cache needs ", FormatBytes(bytes), " and the machine has ",
                          FormatBytes(available), " free. Bound it with --kv-memory."));
  }
}

void Sequence::RequireDecodable(std::span<const Token> tokens) const {
  model_.engine().vocabulary().RequireValid(tokens);
  RequireFits(tokens.size(), policy_.budget.value_or(0) + 1, policy_.budget && policy_.method.renumbers);
}

void Sequence::RequireRoomForAnswer(size_t document, size_t question) const {
  const size_t kept = std::min(document, policy_.KeepAfterReading(document).value_or(document));
  const size_t used = (policy_.ExtendsContext() ? kept : document) + question;
  if (used >= model_.info().context) {
    throw InputError(Cat("the document and the question take ", used,
                         " positions, which leaves no room for an answer in the context of ", model_.info().context,
                         "."));
  }
  if (!policy_.budget || policy_.TakesQuestion()) return;
  const size_t room = *policy_.budget - kept + policy_.answer_room;
  if (question + kMinAnswerWindow <= room) return;
  throw InputError(Cat("a question of ", question, " tokens and its answer do not fit in the ", room,
                       " entries beside the document. Raise --chunk or ", policy_.SizeFlag(), "."));
}

}  // namespace kvsift

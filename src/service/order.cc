#include "service/order.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "chat/tools.h"
#include "kvsift/bytes.h"
#include "session/sizing.h"

namespace kvsift {
namespace {

/// A longer system prompt is taken for a document.
constexpr size_t kLongestPinned = 1024;
constexpr size_t kMaxAlternatives = 100;
constexpr size_t kFallbackChunk = 512;

std::vector<TokenRange> PinnedRanges(const ServedPrompt& prompt, const Policy& policy, std::optional<size_t> keep) {
  const size_t tools = prompt.frame_end - prompt.system_end;
  const size_t room = std::min(kLongestPinned, Excess(policy.budget.value_or(kKeepAll) / 2, tools));
  size_t start = std::min(keep.value_or(prompt.system_end <= room ? prompt.system_end : 0), prompt.tokens.size());
  start = std::max(start, prompt.template_end);
  if (start >= prompt.system_end) return {{0, std::max(start, prompt.frame_end)}};
  return {{0, start}, {prompt.system_end, prompt.frame_end}};
}

void RequireInContext(size_t tokens, size_t context) {
  if (tokens < context) return;
  throw ContextOverflow(Cat("request (", tokens, " tokens) exceeds the available context size (", context,
                            " tokens). Shorten it, or give a --budget, under which a context has no end."),
                        tokens, context);
}

void AddTools(const Chat& chat, Order& order) {
  const bool is_required = chat.tool_choice == ToolChoice::kRequired;
  if (is_required && chat.tools.empty()) throw InputError("tool_choice needs tools.");
  Sampling& sampling = order.sampling;
  if (!order.prompt.reply_start.empty() && (is_required || !(sampling.grammar + sampling.json_schema).empty())) {
    throw InputError(
        "a reply that continues the last message cannot have a response_format, grammar or required tool.");
  }
  if (chat.tools.empty() || chat.tool_choice == ToolChoice::kNone) return;
  if (!sampling.grammar.empty()) throw InputError("grammar cannot be used with tools.");
  for (const Tool& tool : chat.tools) order.tools.push_back(tool.name);
  if (is_required || !sampling.json_schema.empty()) {
    const std::string schema = std::exchange(sampling.json_schema, "");
    sampling.grammar = CallsGrammar(chat, is_required ? "" : schema);
  } else {
    order.call_grammar = GrammarInsideCall(chat);
  }
}

}  // namespace

OrderDesk::OrderDesk(Model model, const ServiceOptions& options, size_t memory)
    : model_(std::move(model)),
      format_(model_.engine(), options.chat_template),
      policy_(ResolvePolicy(options.compression, model_.engine().facts())),
      memory_(memory) {
  model_.engine().vocabulary().RequireTokenizer();
  // While the model's files are surely there.
  model_.engine().fingerprint();
  if (!options.chat_template.empty()) RenderChat(format_, {{{Role::kUser, "text"}}});
  if (const size_t bytes = PeakBytes(policy_, 0, 0, 1, 1); bytes > memory) {
    throw InputError(Cat("--kv-memory ", FormatBytes(memory), " is too little memory: one token needs ",
                         FormatBytes(bytes), " on this model."));
  }
}

Policy OrderDesk::PolicyOf(const std::optional<Compression>& compression) const {
  if (!compression || *compression == policy_.asked) return policy_;
  ModelFacts facts = model_.engine().facts();
  facts.may_read_files = compression->method == policy_.asked.method;
  return ResolvePolicy(*compression, facts);
}

ServedPrompt OrderDesk::PromptOf(const Request& request, const Policy& policy) const {
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  const auto require_may_fit = [&](size_t bytes) {
    if (!policy.ExtendsContext()) RequireInContext(vocabulary.LeastTokens(bytes), model_.info().context);
  };
  if (const auto* tokens = std::get_if<std::vector<Token>>(&request.prompt))
    return PlainPrompt(vocabulary, *tokens, true);
  if (const auto* text = std::get_if<std::string>(&request.prompt)) {
    require_may_fit(text->size());
    std::vector<Token> tokens = vocabulary.WithControl(*text);
    vocabulary.AddStart(tokens);
    return PlainPrompt(vocabulary, std::move(tokens), false);
  }
  const Chat& chat = std::get<Chat>(request.prompt);
  size_t bytes = 0;
  for (const Message& message : chat.messages) bytes += Trim(message.content).size();
  require_may_fit(bytes);
  return ChatPrompt(model_.engine(), format_, chat);
}

void OrderDesk::FitToMemory(Policy& policy, const ServedPrompt& prompt) const {
  const size_t tokens = prompt.tokens.size();
  if (PeakBytes(policy, 0, 0, tokens, 1) > memory_ && policy.ratio && !policy.asked.chunk) {
    Compression chunked = policy.asked;
    chunked.chunk = kFallbackChunk;
    policy = PolicyOf(chunked);
  }
  if (const size_t bytes = PeakBytes(policy, 0, 0, tokens, 1); bytes > memory_) {
    throw InputError(Cat("the request's ", tokens, " tokens need ", FormatBytes(bytes), " of cache with ", policy.name,
                         ", and --kv-memory is ", FormatBytes(memory_), ". Shorten it, or keep fewer entries."));
  }
}

Order OrderDesk::Take(const Request& request) const {
  request.sampling.Validate();
  if (request.alternatives > kMaxAlternatives) {
    throw InputError(Cat("at most ", kMaxAlternatives, " log probabilities can come with a token."));
  }
  Policy policy = PolicyOf(request.compression);
  ServedPrompt prompt = PromptOf(request, policy);
  if (!policy.ExtendsContext()) RequireInContext(prompt.tokens.size(), model_.info().context);
  FitToMemory(policy, prompt);
  std::vector<TokenRange> pinned = PinnedRanges(prompt, policy, request.keep);
  size_t pinned_tokens = 0;
  for (const TokenRange range : pinned) pinned_tokens += range.size();
  if (policy.protects) policy.RequireRoomFor(pinned_tokens);
  const std::string pinning = Cat(prompt.is_chat ? "chat" : "text", request.keep ? Cat(' ', *request.keep) : "");
  Scope scope(model_, policy, request.owner, pinning);
  const bool splits_reasoning = request.splits_reasoning && prompt.is_chat;
  Order order{.prompt = std::move(prompt),
              .policy = std::move(policy),
              .scope = std::move(scope),
              .pinned = std::move(pinned),
              .sampling = request.sampling,
              .stop_strings = request.stop_strings,
              .alternatives = request.alternatives,
              .owner = request.owner,
              .slot = request.slot,
              .reuses_cache = request.reuses_cache,
              .splits_reasoning = splits_reasoning};
  if (const auto* chat = std::get_if<Chat>(&request.prompt)) AddTools(*chat, order);
  return order;
}

}  // namespace kvsift

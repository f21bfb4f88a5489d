#pragma once
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kvsift/chat.h"
#include "kvsift/files.h"
#include "kvsift/session.h"
#include "kvsift/shelf.h"

namespace kvsift {

struct ServiceOptions {
  Compression compression;  ///< For requests that bring none.
  /// Bytes for the caches of all requests and checkpoints. Unset: half of the free memory, up to 8 GiB.
  std::optional<size_t> memory;
  size_t slots = 8;           ///< Requests that run at once.
  size_t queue = 64;          ///< Requests that may wait for a slot, or for memory.
  std::string chat_template;  ///< Jinja, or one of llama.cpp's built-in names, in place of the model's template.
  std::string store;          ///< A folder or "s3://BUCKET/PREFIX", where caches outlive the process.
  /// The most bytes in the store, of the owners that this service writes for; and apart from that, of idle caches on
  /// disk.
  size_t disk_bytes = size_t{16} << 30;
  /// Gets a line about a fault that fails no request, such as a cache that cannot be saved. Any thread may call it.
  std::function<void(const std::string&)> on_warning;
  /// False takes llama.cpp's built-in version of the template. True, or a `chat_template` in Jinja, adds no tools or
  /// thinking to a template that has none.
  std::optional<bool> jinja = {};
  std::string template_arguments = {};  ///< A JSON object of variables for the template.
  /// In place of a store: it reuses all that is there, and keeps only each request's `documents`.
  std::optional<Shelf> shelf = {};

  /// Throws InputError for any fault that shows without a model.
  void Validate() const;
};

struct ChatStart;

struct Request {
  /// A conversation; or a text in the model's own format, which may spell control tokens; or tokens.
  std::variant<Chat, std::string, std::vector<Token>> prompt;
  Sampling sampling = {};
  std::vector<std::string> stop_strings = {};
  std::optional<size_t> alternatives = {};  ///< If set, tokens come with their log probability and this many others'.
  std::optional<Compression> compression = {};  ///< Its method may name a side file only if it is the service's.
  /// The first tokens that are never evicted; SIZE_MAX is the whole prompt. Unset: a chat's system prompt, up to 1,024
  /// tokens and half of a budget.
  std::optional<size_t> keep = {};
  std::string owner = {};  ///< Requests of different owners share no cache, in memory or on disk.
  std::optional<size_t> slot = {};
  bool reuses_cache = true;
  bool splits_reasoning = true;                 ///< In a chat's reply, sets the reasoning apart from the content.
  std::optional<size_t> reasoning_budget = {};  ///< The tokens after which the model is made to end its reasoning.
  /// From Service::Open. A chat then goes on from that cache, and unless it has a `compression`, under the cache's.
  std::shared_ptr<const ChatStart> start = {};
  std::vector<TextFile> documents = {};  ///< For a chat. They go before its first message, each under any name.
  /// For a chat that ends with the assistant's answer: nothing is generated, and the reply has that answer's `sources`.
  bool cites = false;
  std::optional<std::vector<float>> adapter_scales = {};  ///< One for each of the model's adapters.
  bool weighs_after_sampling = false;                     ///< Log probabilities are those that the samplers have left.
  size_t least_indent = 0;                                ///< A later line with less ends the reply.
  std::optional<double> most_seconds = {};                ///< Of generating, after which a line's end ends the reply.
  bool has_strict_schema = false;  ///< RequireValidReply checks the reply against `sampling.json_schema`.
  /// Above 0: runs of so many tokens that a cache has at other places are moved, and not read. That is not exact.
  size_t least_moved_run = 0;
};

struct WeighedToken {
  Token token;
  std::string bytes;
  float log_probability;  ///< The model's own, before any sampler; 0 unless the request has `alternatives`.
};

struct DrawnToken {
  WeighedToken drawn;
  std::vector<WeighedToken> alternatives;  ///< The likeliest first.
};

/// More of the call at `index`. Only its first part has the name, and any id. A reply may end within a call.
struct CallPart {
  size_t index;
  ToolCall added;
};

/// A reply, or what has been added to one. The texts are valid UTF-8.
struct ReplyText {
  std::string content;
  std::string reasoning;
  std::vector<DrawnToken> tokens;    ///< With the one that ended the text, as llama-server counts them.
  std::vector<CallPart> calls = {};  ///< Only in an Update.
};

struct Reply {
  ReplyText text;
  std::vector<ToolCall> tool_calls;  ///< Those that are whole.
  StopReason stop = StopReason::kEndOfText;
  std::string stop_string;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  ///< Of the prompt's, those that were not read again.
  size_t pinned_tokens = 0;
  size_t slot = 0;
  Timings timings;
  CacheStats cache;  ///< At the end. Its peak is this request's alone.
  std::vector<Source> sources;
  size_t moved_tokens = 0;  ///< Of the cached ones, those whose entries are not exact, after `least_moved_run`.
  /// The first token at which the prompt differs from the nearest cached text, if there is one, and some words from it.
  std::optional<size_t> diverged_at = {};
  std::string diverged_text = {};
  double waited_seconds = 0;  ///< For a slot, or for memory.
  /// Under `skim`, all else here is of the passages that were chosen. These are their share of the documents' tokens,
  /// and the work of choosing them.
  double share_seen = 1;
  Rate skimming = {};
};

struct Update {
  ReplyText added;
  Reply progress;  ///< The counts and timings so far, with no text.
  bool is_done = false;
};

struct SlotInfo {
  bool is_busy = false;
  size_t task = 0;  ///< The number of its latest request. This and the rest are blank if that had another owner.
  size_t generated = 0;
  bool has_new_line = false;
  Sampling sampling;
  CacheStats cache;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  ///< Those of them that were not read again.
  size_t read_tokens = 0;    ///< Those that have been read so far.
};

struct SlotFile {
  size_t tokens = 0;
  size_t bytes = 0;
  std::string note;
  Compression compression;
};

struct ServiceStats {
  Timings timings;
  size_t cached_tokens = 0;
  size_t decode_steps = 0;
  size_t stepped_requests = 0;  ///< Summed over the steps.
  size_t most_tokens = 0;       ///< In one request.
  size_t running = 0;
  size_t waiting = 0;
  size_t memory_limit = 0;
  size_t memory_bytes = 0;
  size_t peak_memory_bytes = 0;
  size_t checkpoints_in_memory = 0;
  size_t checkpoints_on_disk = 0;
  size_t snapshots_saved = 0;  ///< Files written to the store.
  size_t snapshots_loaded = 0;
  size_t failed_saves = 0;
  size_t spilled_bytes = 0;
  size_t snapshots_waiting = 0;  ///< On local disk, for a store that has not taken them yet.
  size_t lost_sessions = 0;      ///< Conversations whose newest checkpoint has gone, and could be saved nowhere.
  size_t memory_overruns = 0;    ///< Times that a request needed more than was set aside, and had to wait for it.
};

class Exchange;

/// A request's reply in the making. Destroying it cancels the work. Use it from one thread at a time.
class Ticket {
 public:
  /// For kvsift's own use.
  explicit Ticket(std::shared_ptr<Exchange> exchange) : exchange_(std::move(exchange)) {}
  Ticket(Ticket&&) noexcept = default;
  ~Ticket();

  /// Waits for news, and returns none if `patience` runs out first. Throws what the request failed with.
  std::optional<Update> Next(std::chrono::milliseconds patience);
  /// Waits for the end. Throws what the request failed with.
  Reply Finish();

 private:
  std::shared_ptr<Exchange> exchange_;
};

/// Answers many requests at once within one memory limit, and reads no prompt's start twice: it keeps checkpoints at
/// the ends of documents, prompts and replies. Any thread may call it. It computes on a thread of its own.
class Service {
 public:
  /// Throws InputError, also if the chat template cannot be used.
  Service(const Model& model, const ServiceOptions& options);
  /// Cancels what still runs, and then closes.
  ~Service();

  /// Throws InputError for a fault in the request, such as ContextOverflow, or Unavailable.
  Ticket Submit(const Request& request);
  /// All or none. Those with one prompt then read it only once.
  std::vector<Ticket> SubmitAll(std::span<const Request> requests);

  /// Opens any saved cache, for requests to start from. Throws InputError.
  std::shared_ptr<const ChatStart> Open(const std::string& path) const;

  /// The prompt that the model would get, with its control tokens spelt out.
  std::string ApplyTemplate(const Chat& chat) const;
  /// The same for a request that holds a chat. Some templates put its JSON schema in the prompt.
  std::string PromptFor(const Request& request) const;
  /// The tokens that its prompt has, whether or not they would fit.
  size_t CountTokens(const Request& request) const;
  /// What the template can do, as llama-server's `chat_template_caps` in JSON.
  std::string TemplateAbilities() const;
  /// Whether the template does. A chat with no `time` is then read again on each new day.
  bool PrintsDate() const;

  /// Whether a request's `least_moved_run` has any effect, under the service's own compression.
  bool CanMoveEntries() const;

  std::vector<SlotInfo> Slots(const std::string& owner) const;
  /// Writes the cache of a slot's latest finished request. Each throws InputError if there is no such slot.
  SlotFile SaveSlot(size_t slot, const std::string& owner, const std::string& path, const std::string& note = "");
  /// Makes a file's cache one that the owner's requests can start from, if they have its compression.
  SlotFile RestoreSlot(size_t slot, const std::string& owner, const std::string& path);
  /// Forgets the slot's conversation and its edits, in the store too, but for what other slots hold. Returns its
  /// tokens. Throws Unavailable if the store is down.
  size_t EraseSlot(size_t slot, const std::string& owner);

  ServiceStats stats() const;

  /// Refuses new requests, gives those that it has until `patience` runs out, and saves to the store.
  /// `stats().lost_sessions` then says whether all is safe.
  void Close(std::chrono::milliseconds patience);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/compression.h"
#include "kvsift/kept.h"
#include "kvsift/model.h"
#include "kvsift/sampling.h"

namespace kvsift {

class ReplyFormat;
struct Sequence;

/// Tokens and the time they took, compression included.
struct Rate {
  size_t tokens = 0;
  double seconds = 0;

  double per_second() const { return seconds > 0 ? static_cast<double>(tokens) / seconds : 0; }
  Rate operator+(const Rate& other) const { return {tokens + other.tokens, seconds + other.seconds}; }
};

/// Tokens drafted from the entries in memory or looked up in the text, and then verified against all the entries.
/// Those after a rejected one are not judged.
struct Drafts {
  size_t drafted = 0;
  size_t accepted = 0;
  size_t rejected = 0;

  /// The share of the judged tokens that were accepted, which does not depend on the drafts' length.
  std::optional<double> acceptance() const {
    if (accepted + rejected == 0) return std::nullopt;
    return static_cast<double>(accepted) / static_cast<double>(accepted + rejected);
  }
  Drafts operator+(const Drafts& other) const {
    return {drafted + other.drafted, accepted + other.accepted, rejected + other.rejected};
  }
};

struct Timings {
  Rate prompt;
  Rate predicted;
  Drafts drafts = {};

  Timings operator+(const Timings& other) const {
    return {prompt + other.prompt, predicted + other.predicted, drafts + other.drafts};
  }
};

/// How a caller follows and stops a long call. The callbacks run on the calling thread and may be empty.
struct Observer {
  std::function<void(size_t done, size_t total)> on_progress;  ///< After each forward pass over a prompt.
  std::function<void(std::string_view text)> on_text;          ///< Generated text, in whole UTF-8 characters.
  std::stop_token stop;                                        ///< Makes the call throw Cancelled, even mid-pass.
  /// Where a call generates several texts, `on_text` gets them one after another, and this precedes each.
  std::function<void(size_t index)> on_start = {};
  std::function<void(std::string_view text)> on_reasoning = {};  ///< As `on_text`, for the thinking that it leaves out.
};

enum class StopReason : uint8_t { kEndOfText, kTokenLimit, kContextFull, kStopString };

struct Generation {
  std::string text;
  std::vector<Token> tokens;
  StopReason stop = StopReason::kEndOfText;
  bool exact = false;  ///< Every token was sampled against the whole cache.
  Drafts drafts = {};
  std::string warning = {};    ///< Why it is not exact.
  std::string reasoning = {};  ///< Before a Document's answer, the model's thinking. Only `tokens` has that too.
  double share_seen = 1;       ///< Of a Document's tokens, those that the prompt had. Only `skim` leaves any out.
};

/// One sequence of tokens and its compressed cache. Use a session from one thread at a time; forks are independent.
///
/// InputError leaves the session as it was. Any other exception undoes the forward pass that it interrupted, so the
/// session stays usable and `stats().tokens_seen` says how far it got. Keep a fork to undo more.
class Session {
 public:
  /// Throws InputError if the compression is faulty, or does not suit the model.
  explicit Session(const Model& model, const Compression& compression = {});
  /// For kvsift's own use.
  explicit Session(std::unique_ptr<Sequence> sequence);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// A copy that shares the cache's pages. Its timings start at zero. Under `kv_memory`, a session may first spill to
  /// make room, and throw DiskError.
  Session Fork() const;

  /// Reads a document and compresses the cache. The first `pinned` of these tokens are never evicted.
  /// A method that needs a question takes the last tokens for one.
  void Read(std::span<const Token> tokens, size_t pinned = 0, const Observer& observer = {});

  /// The same for plain text. An empty session first gets the model's start token, which is pinned.
  void ReadText(std::string_view text, const Observer& observer = {});

  /// Reads a document and then a question. A method that needs the question compresses for it, and refuses an empty
  /// one; for any other this is Read and Append.
  void ReadWithQuestion(std::span<const Token> tokens, std::span<const Token> question, size_t pinned = 0,
                        const Observer& observer = {});

  /// Adds tokens, such as a question, that a ratio does not apply to. A budget still does.
  void Append(std::span<const Token> tokens, const Observer& observer = {});

  /// The same for plain text.
  void AppendText(std::string_view text, const Observer& observer = {});

  /// Feeds tokens one at a time as if they had been generated, and passes on the logits after each.
  void Force(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& on_logits = {});

  /// Continues the sequence, which must not be empty. The new tokens become part of it. Where the weights round them
  /// otherwise than a prompt's, the next call that reads first reads them again.
  Generation Generate(const Sampling& sampling, const Observer& observer = {});

  /// Continues several sessions of one model, which share each pass over its weights. Forks that are neighbours in the
  /// list also share each pass over their common pages.
  static std::vector<Generation> GenerateTogether(std::span<Session> sessions, const Sampling& sampling,
                                                  const Observer& observer = {});

  /// Writes a .kvs file, whole or not at all. Throws InputError if `path` cannot be written, and else Error.
  void Save(const std::string& path) const;
  /// A session that goes on exactly as the saved one would. Throws InputError for a file that is cut off, damaged,
  /// from a newer kvsift, or for another model.
  static Session Load(const Model& model, const std::string& path);
  /// A cache that has forgotten nothing is used where it lies unless it fits in memory, and damage to its entries shows
  /// when they are read. It takes the spill settings of `room`, and if it recalls, any size that `room` has.
  static Session Load(const Model& model, const std::string& path, const Compression& room);

  /// The prediction after the newest token. Valid until the session changes.
  std::span<const float> logits() const;
  CacheStats stats() const;
  Timings timings() const;
  KeptSets kept() const;
  KeptMap kept_map() const;

 private:
  friend class Document;

  /// With none of `formats`, or one for each.
  static std::vector<Generation> GenerateAs(std::span<ReplyFormat> formats, std::span<Session> sessions,
                                            const Sampling& sampling, const Observer& observer);
  /// Times a call that reads, and undoes it if the disk fails.
  void Reading(size_t tokens, const std::function<void()>& work);
  void LeaveRoomForForks() const;

  std::unique_ptr<Sequence> sequence_;
  Timings timings_;
  mutable bool has_forks_ = false;
  bool ends_with_answer_ = false;  // So its reply is never read again.
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "cache/kv_cache.h"
#include "kvsift/session.h"
#include "methods/decide.h"
#include "session/piece_replay.h"
#include "session/policy.h"

namespace kvsift {

/// A session's state, and the schedule by which its cache is cut. A copy is a fork.
class Sequence {
 public:
  /// With no `pool`, the sequence and its forks have one of their own.
  Sequence(Model model, Policy policy, std::shared_ptr<PagePool> pool = nullptr);

  CacheStats Stats() const;
  /// Each token as people should see it.
  std::vector<std::string> Pieces() const;

  // reading.cc
  /// Reads `context` and compresses it. `question` guides a method that takes one, and otherwise follows the cut.
  void Read(std::span<const Token> context, std::span<const Token> question, size_t pinned, const Observer& observer);
  void Append(std::span<const Token> tokens, const Observer& observer);
  /// The tokens that end a user's turn, for a method that asks the model to repeat the text.
  void SetTurnEnd(std::vector<Token> tokens) { turn_end_ = std::move(tokens); }

  /// What the patches among the tokens stand for: those to come, and any that it has read.
  void SetImages(ImageParts images) { images_ = std::move(images); }
  void ForgetImages() { images_.ForgetAll(); }

  // turns.cc
  /// Protects the template's prefix and whatever else frames a conversation, which need not have been read yet.
  void PinFrame(std::vector<TokenRange> ranges);
  /// Reads a later text and compresses it, with all that was added whole since the last cut.
  void ReadTurn(std::span<const Token> tokens, const Observer& observer);
  size_t UncutTokens() const { return tokens_.size() - cut_end_; }
  /// The fewest tokens that Rewind can leave: the later ones have had no effect on the earlier.
  size_t RewindLimit() const;
  void Rewind(size_t tokens);
  void ForgetLogits() { logits_ = std::vector<float>(); }

  // persistence.cc
  void Save(const ByteWriter& out) const;
  /// Fills an empty sequence that has the saved one's policy. Throws DamagedData or MemoryError, and is then void.
  void Load(ByteReader& in);
  /// What Save writes first, which can be read without the model.
  struct Contents {
    std::vector<Token> tokens;
    ImageParts images = {};
    std::vector<KeptTile> tiles = {};
  };
  static Contents LoadContents(ByteReader& in, const Model* model);

  // gathering.cc
  /// Frees what was gathered for later cuts. The tokens so far then count as not judged.
  void DropLogs();

  // shared_reading.cc
  /// For a sequence that has read one text under SharedPolicy: a fork, as it would be had `policy` read that text.
  /// A method that takes a question gets the text uncut. Replays stay here, for the next fork.
  Sequence ForkAs(const Policy& policy, const Observer& observer);

  // fill.cc
  /// For benchmarks: adds entries of noise as if `tokens` had been read.
  void Fill(size_t tokens);

  // decoding.cc
  /// One decode step. A size may be passed by less than the decode interval until Settle.
  void Step(Token token, const std::stop_token& stop);
  /// The same for as many sequences of one model as its passes hold, with a token each.
  static void StepTogether(std::span<Sequence* const> sequences, std::span<const Token> tokens,
                           const std::stop_token& stop);
  void Settle(const std::stop_token& stop);
  /// Makes this a fork for one answer, and pins the `question` tokens still to come. Under a budget, evicting what
  /// the fork shares would free nothing, so the document is pinned too and a long answer slides in the room above.
  void ReserveForAnswer(size_t question);
  /// The entries per head that all such forks may add together. Unset: there is no limit.
  std::optional<size_t> RoomForAnswers() const;

  // admission.cc. Each throws InputError, and changes nothing.
  void RequireReadable(std::span<const Token> context, std::span<const Token> question, size_t pinned) const;
  void RequireDecodable(std::span<const Token> tokens) const;
  /// Refuses a text by its size alone, where that shows it is too long, to save tokenising it.
  void RequireMayFit(size_t text_bytes) const;
  void RequireRoomForAnswer(size_t document, size_t question) const;

  /// The distance from the oldest position to the next, which is what must fit the model's context.
  size_t ContextUsed() const { return static_cast<size_t>(next_position_ - first_position_); }
  bool IsFull() const { return ContextUsed() >= model_.info().context || tokens_.size() >= kMaxTokens; }

  const Model& model() const { return model_; }
  const Policy& policy() const { return policy_; }
  const KvCache& cache() const { return cache_; }
  const GateState& gates() const { return gates_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  const std::vector<Token>& turn_end() const { return turn_end_; }
  const ImageParts& images() const { return images_; }
  /// Those that have been read whole.
  const std::vector<KeptTile>& tiles() const { return tiles_; }
  const std::vector<float>& logits() const { return logits_; }
  /// The most that this sequence has held after a pass, without its replays.
  size_t peak_bytes() const { return peak_bytes_; }
  void ResetPeakBytes() { peak_bytes_ = 0; }

 private:
  static constexpr size_t kMaxTokens = size_t{1} << 30;
  /// An answer that cannot see this many of its own tokens loses its thread.
  static constexpr size_t kMinAnswerWindow = 16;

  static constexpr size_t kMaxStride = 512;

  void Feed(std::span<const Token> tokens, std::optional<size_t> keep, bool is_document, const Observer& observer);
  void CutDocument(size_t keep, const Observer& observer);
  void EndPrompt();
  void ReadWithQuestion(std::span<const Token> context, std::span<const Token> question, const Observer& observer);
  void CutByProbe(std::span<const Token> question, size_t keep, const std::stop_token& stop);
  std::optional<size_t> KeepWhileDecoding() const;
  bool AwaitsVerdict() const;
  void CutAfterStep(const std::stop_token& stop);
  void CutNextLayers(size_t keep, size_t interval, const std::stop_token& stop);
  void CountQuestion(size_t tokens, const std::stop_token& stop);
  void CountPeriodicPass(size_t tokens, const std::stop_token& stop);
  void RequireFits(size_t tokens, size_t peak_entries, bool renumbers) const;

  // turns.cc
  size_t PinnedTokens(size_t from, size_t to) const;
  /// The most tokens that an endless sequence reads between two calls of MakeRoom.
  size_t EndlessStride() const;
  void MakeRoom();
  void ShortenHeads(size_t most);

  // persistence.cc
  void RequireSoundHeads() const;
  void RequireSoundLogs() const;

  // gathering.cc
  /// Its end is moved past any tokens that can no longer be recorded.
  Log& LogOf(const Recorder& recorder);
  /// How many tokens can be read before a window loses some that a recorder has yet to see.
  size_t RoomInWindows();
  void Digest(bool before_cut);
  void Store(const HeadFloats& floats, size_t layer, size_t first_token, Log& log) const;
  /// Brings the method's logs up to date.
  void Gather(const Method& method, const Cut& cut, const Observer& observer);
  /// Returns the number of entries added.
  size_t Restore(const Restoration& restoration, const std::stop_token& stop);

  // replaying.cc
  std::vector<Token> ReplayPrompt(const Replay& replay, size_t begin) const;
  size_t PieceLength(const Replay& replay, size_t tokens, size_t prompt) const;
  TokenRange Unreplayed(const Replay& replay);
  PieceReplay StartReplay(const std::shared_ptr<const Replay>& replay);
  void FinishReplay(PieceReplay replaying, const Observer& observer);
  void RunReplays(const Method& method, const Cut& cut, const Observer& observer);
  /// The part of a replay that is due in the coming decode step, if any. CloseReplayShare follows the pass.
  std::optional<ForwardShare> OpenReplayShare(size_t most_tokens);
  void CloseReplayShare();

  // sequence.cc
  void RequireContextRoom(size_t tokens) const;
  size_t NextBatch(std::span<const Token> tokens, bool records);
  /// Adds tokens for a forward pass to run. If that fails, UndoPass takes them back.
  ForwardShare OpenPass(std::span<const Token> tokens, Recording recording);
  void UndoPass(size_t tokens);
  /// Runs any number of tokens, a micro-batch at a time. `records`: in the windows. `on_batch` gets the count done.
  void Forward(std::span<const Token> tokens, bool records, const std::stop_token& stop,
               const std::function<void(size_t)>& on_batch = {});
  void NoteTiles();
  void TakeBack(size_t tokens);
  void CutTo(size_t keep, Moment moment, const std::stop_token& stop);
  Cut MakeCut(size_t keep, Moment moment) const;
  bool NeedsCut(const Cut& cut) const;
  bool Evict(const Cut& cut, const Observer& observer);
  void Renumber(Moment moment);
  /// Per head, without the layers that a ratio skips.
  size_t MeanScoredEntries(const Method& method) const;

  Model model_;
  Policy policy_;
  KvCache cache_;
  GateState gates_;
  std::vector<Token> tokens_;
  ImageParts images_;
  std::vector<KeptTile> tiles_;
  std::vector<TokenRange> pinned_;
  std::vector<Token> turn_end_;
  size_t template_end_ = 0;  // The first text starts here.
  size_t logged_from_ = 0;   // No log covers the tokens before this one.
  size_t cut_end_ = 0;       // Every head holds all the tokens from this one on.
  size_t peak_bytes_ = 0;
  std::vector<float> logits_;
  int32_t first_position_ = 0;  // It moves back for patches that share positions, so that each counts in the context.
  int32_t next_position_ = 0;
  size_t passes_since_cut_ = 0;  // Since the last of all the layers at once.
  /// While the layers take turns at being cut: the steps made of this round, and the layers done.
  struct Round {
    size_t steps = 0;
    size_t layers = 0;
    bool has_gathered = false;
  } round_;
  std::optional<PieceReplay> replaying_;  // Nothing is evicted while it lasts.
};

}  // namespace kvsift

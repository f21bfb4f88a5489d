#include "eval/speed/runners.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "eval/speed/chance_rounds.h"
#include "eval/speed/noise.h"
#include "kvsift/error.h"
#include "methods/advice.h"
#include "runtime/stock_session.h"
#include "session/decoder.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"

namespace kvsift {
namespace {

class Stock final : public Runner {
 public:
  Stock(Model model, size_t capacity, bool flash_attention, CacheType type, bool is_offloaded)
      : model_(std::move(model)),
        capacity_(capacity),
        flash_attention_(flash_attention),
        type_(type),
        is_offloaded_(is_offloaded) {}

  std::string name() const override {
    return Cat("llama.cpp, ", CacheTypeName(type_), flash_attention_ ? "" : ", flash attention off",
               is_offloaded_ ? "" : ", -nkvo");
  }

  void Reset(size_t filled) override {
    if (!session_) {
      session_ = std::make_unique<StockSession>(model_, capacity_, flash_attention_, type_, is_offloaded_);
      session_->Fill(filled);
      filled_ = session_->Here();
    }
    session_->Rewind(filled_);
    depth_ = filled;
    read_.reset();
  }

  void Read(std::span<const Token> tokens, const Observer& observer) override {
    if (observer.stop.stop_requested()) throw Cancelled();
    session_->Feed(tokens);
    depth_ += tokens.size();
  }

  size_t cache_bytes() const override { return StockSession::Bytes(model_, type_, depth_); }

  void PrepareDecode(size_t /*sequences*/) override {
    if (!read_) read_ = session_->Here();
    session_->Rewind(*read_);
  }

  void Decode(std::span<const Token> tokens, const std::function<void()>& on_step) override {
    for (const Token& token : tokens) {
      session_->Feed({&token, 1});
      on_step();
    }
  }

 private:
  Model model_;
  size_t capacity_;
  bool flash_attention_;
  CacheType type_;
  bool is_offloaded_;
  std::unique_ptr<StockSession> session_;
  StockSession::Mark filled_;
  std::optional<StockSession::Mark> read_;
  size_t depth_ = 0;
};

class Sifted final : public Runner {
 public:
  Sifted(const Model& model, const Compression& compression, std::optional<double> acceptance)
      : plan_(MakePlan(model, compression)), sequence_(plan_) {
    if (acceptance) rounds_.emplace(plan_, *acceptance);
  }

  std::string name() const override {
    const Compression& asked = plan_.asked;
    std::string name = Cat("kvsift, ", rounds_ ? rounds_->name() : plan_.NameOfSteps());
    if (asked.key_type != CacheType::kF16 || asked.value_type != CacheType::kF16)
      name += Cat(", ", CacheTypeName(asked.key_type));
    return asked.value_type == asked.key_type ? name : Cat(name, '/', CacheTypeName(asked.value_type));
  }

  void Reset(size_t filled) override {
    forks_.clear();
    sequence_ = Sequence(plan_);
    const std::optional<size_t> keep = plan_.KeepAfterReading(filled);
    const std::vector<Token> tokens(filled);
    const size_t size = plan_.chunk > 0 ? plan_.chunk : plan_.engine().micro_batch();
    for (std::span<const Token> left = tokens; !left.empty();) {
      const size_t most = Residency(sequence_).BatchTokens(left.size(), Purpose::kWithinText);
      const std::span<const Token> chunk = Prefiller(sequence_).NextChunk(left, std::min(size, most));
      BatchItem item{&sequence_.cache, chunk.size()};
      Drive(Residency(sequence_).Prepare(item, Purpose::kWithinText));
      sequence_.cache.Append(chunk);
      WriteNoise(sequence_.cache, chunk.size(), plan_.engine().Parallel());
      sequence_.cache.Commit();
      // So that no replay reads them.
      sequence_.collector.Forget(sequence_.cache);
      if (keep && plan_.chunk > 0) Drive(Compressor(sequence_).CutTo(*keep, Moment::kChunk));
      left = left.subspan(chunk.size());
    }
  }

  void Read(std::span<const Token> tokens, const Observer& observer) override {
    Drive(Prefiller(sequence_, observer.on_progress).Read(tokens, 0), observer.stop);
  }

  size_t cache_bytes() const override { return sequence_.cache.bytes(); }

  void PrepareDecode(size_t sequences) override {
    // Under a budget the cache keeps its size anyway, and a fork that evicts would double it.
    forks_.clear();
    if (rounds_) return;
    if (sequences > 1) Residency(sequence_).MakeRoomForForks();
    forks_.resize(
        sequences == 1 && (plan_.budget || sequence_.cache.ledger()->limit() != PagePool::kNoLimit) ? 0 : sequences,
        sequence_);
    if (sequences == 1) return;
    for (Sequence& fork : forks_) fork.ReserveForAnswer(0);
  }

  void Decode(std::span<const Token> tokens, const std::function<void()>& on_step) override {
    if (rounds_) return rounds_->Decode(sequence_, tokens, on_step);
    std::vector<Sequence*> going(std::max<size_t>(forks_.size(), 1), &sequence_);
    std::ranges::transform(forks_, going.begin(), [](Sequence& fork) { return &fork; });
    std::vector<Token> drawn(going.size());
    for (size_t step = 0; step < tokens.size(); ++step) {
      for (size_t i = 0; i < drawn.size(); ++i) drawn[i] = tokens[(step + i) % tokens.size()];
      ShareMemory(going);
      StepTogether(going, drawn);
      on_step();
    }
    for (Sequence* sequence : going) Drive(Compressor(*sequence).Settle());
  }

 private:
  Plan plan_;
  Sequence sequence_;
  std::vector<Sequence> forks_;
  std::optional<ChanceRounds> rounds_;
};

}  // namespace

std::unique_ptr<Runner> StockRunner(const Model& model, size_t capacity, bool flash_attention, CacheType type,
                                    bool is_offloaded) {
  return std::make_unique<Stock>(model, capacity, flash_attention, type, is_offloaded);
}

std::unique_ptr<Runner> SiftedRunner(const Model& model, Compression compression, std::optional<double> acceptance) {
  // With no size, the cache is timed in memory however large it is.
  const bool is_sized = compression.ratio || compression.budget || compression.kv_memory;
  if (compression.method.empty() && !is_sized && !acceptance) compression.method = kWholeMethod;
  return std::make_unique<Sifted>(model, compression, acceptance);
}

}  // namespace kvsift

#include "eval/speed/runners.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
#include "runtime/stock_session.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

class Stock final : public Runner {
 public:
  Stock(Model model, size_t capacity, bool flash_attention, CacheType type)
      : model_(std::move(model)), capacity_(capacity), flash_attention_(flash_attention), type_(type) {}

  std::string name() const override {
    return Cat("llama.cpp, ", CacheTypeName(type_), flash_attention_ ? "" : ", flash attention off");
  }

  void Reset(size_t filled) override {
    if (!session_) {
      session_ = std::make_unique<StockSession>(model_, capacity_, flash_attention_, type_);
      session_->Fill(filled);
      filled_ = session_->Here();
    }
    session_->Rewind(filled_);
    depth_ = filled;
    read_.reset();
  }

  void Read(std::span<const Token> tokens, const Observer& observer) override {
    for (size_t done = 0; done < tokens.size();) {
      if (observer.stop.stop_requested()) throw Cancelled();
      const size_t count = std::min(model_.engine().micro_batch(), tokens.size() - done);
      session_->Feed(tokens.subspan(done, count));
      depth_ += count;
      done += count;
      if (observer.on_progress) observer.on_progress(done, tokens.size());
    }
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
  std::unique_ptr<StockSession> session_;
  StockSession::Mark filled_;
  std::optional<StockSession::Mark> read_;
  size_t depth_ = 0;
};

class Sifted final : public Runner {
 public:
  Sifted(const Model& model, const Compression& compression)
      : policy_(ResolvePolicy(compression, model.engine().facts())), sequence_(model, policy_) {}

  std::string name() const override {
    const Compression& asked = policy_.asked;
    std::string name = Cat("kvsift, ", policy_.name);
    if (policy_.ratio) name += Cat(", ratio ", *policy_.ratio);
    if (policy_.budget) name += Cat(", budget ", *policy_.budget);
    if (asked.key_type != CacheType::kF16 || asked.value_type != CacheType::kF16)
      name += Cat(", ", CacheTypeName(asked.key_type));
    return asked.value_type == asked.key_type ? name : Cat(name, '/', CacheTypeName(asked.value_type));
  }

  void Reset(size_t filled) override {
    forks_.clear();
    sequence_ = Sequence(sequence_.model(), policy_);
    sequence_.Fill(filled);
  }

  void Read(std::span<const Token> tokens, const Observer& observer) override {
    const size_t question = policy_.StandInTokens(tokens.size(), 0);
    sequence_.Read(tokens.first(tokens.size() - question), tokens.last(question), 0, observer);
  }

  size_t cache_bytes() const override { return sequence_.cache().bytes(); }

  void PrepareDecode(size_t sequences) override {
    // Under a budget the cache keeps its size anyway, and a fork that evicts would double it.
    forks_.clear();
    forks_.resize(sequences == 1 && policy_.budget ? 0 : sequences, sequence_);
    if (sequences == 1) return;
    for (Sequence& fork : forks_) fork.ReserveForAnswer(0);
  }

  void Decode(std::span<const Token> tokens, const std::function<void()>& on_step) override {
    std::vector<Sequence*> going(std::max<size_t>(forks_.size(), 1), &sequence_);
    std::ranges::transform(forks_, going.begin(), [](Sequence& fork) { return &fork; });
    std::vector<Token> drawn(going.size());
    for (size_t step = 0; step < tokens.size(); ++step) {
      for (size_t i = 0; i < drawn.size(); ++i) drawn[i] = tokens[(step + i) % tokens.size()];
      Sequence::StepTogether(going, drawn, {});
      on_step();
    }
    for (Sequence* sequence : going) sequence->Settle({});
  }

 private:
  Policy policy_;
  Sequence sequence_;
  std::vector<Sequence> forks_;
};

}  // namespace

std::unique_ptr<Runner> StockRunner(const Model& model, size_t capacity, bool flash_attention, CacheType type) {
  return std::make_unique<Stock>(model, capacity, flash_attention, type);
}

std::unique_ptr<Runner> SiftedRunner(const Model& model, const Compression& compression) {
  return std::make_unique<Sifted>(model, compression);
}

}  // namespace kvsift

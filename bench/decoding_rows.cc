#include <cstdio>
#include <set>
#include <sstream>

#include "kvsift/bytes.h"
#include "kvsift/service.h"
#include "platform/portable.h"
#include "runtime/stock_session.h"
#include "saved_text.h"
#include "session/residency.h"

namespace kvsift {
namespace {

constexpr size_t kRowTokens = 600;
constexpr size_t kLongestAnswer = 100;
constexpr size_t kStockSteps = 6;
constexpr size_t kClients = 8;

/// Stock llama.cpp at the text's depth, with flash attention or without, whichever is faster.
class Stock {
 public:
  Stock(const Model& model, size_t tokens) : model_(model) {
    double least = 0;
    std::unique_ptr<StockSession> best;
    for (const bool flash_attention : {true, false}) {
      session_ = std::make_unique<StockSession>(model, tokens + kRowTokens, flash_attention, CacheType::kF16);
      session_->Fill(tokens);
      start_ = session_->Here();
      Step();
      if (const double seconds = Step(); !best || seconds < least)
        std::tie(best, least) = std::pair(std::move(session_), seconds);
    }
    session_ = std::move(best);
    steps_ = kStockSteps;
    seconds_ = least;
  }

  double Step() {
    const double seconds = Seconds([&] {
      for (const Token& token : RandomTokens(model_, kStockSteps, 1)) session_->Feed({&token, 1});
    });
    session_->Rewind(start_);
    steps_ += kStockSteps;
    seconds_ += seconds;
    return seconds;
  }
  double rate() const { return Over(steps_, seconds_); }

 private:
  Model model_;
  std::unique_ptr<StockSession> session_;
  StockSession::Mark start_;
  size_t steps_ = 0;
  double seconds_ = 0;
};

class Row {
 public:
  Row(std::string name, const Sequence& whole, std::string path, double disk_speed)
      : name_(std::move(name)),
        whole_(whole),
        path_(std::move(path)),
        costs_(engine().costs()),
        disk_speed_(disk_speed) {
    std::istringstream in(name_);
    double part = 1;
    double of = 1;
    in >> part;
    if (in.peek() == '/') in.ignore() >> of;
    for (std::string word; std::getline(in, word, ':');) words_.insert(word);
    const auto bytes = static_cast<double>(whole.Stats().full_bytes);
    if (part < of) compression_.kv_memory = static_cast<size_t>(bytes * part / of);
    compression_.method = Has("recall") ? "recall" : Has("steps") ? "none" : "exact";
  }

  bool is_done() const { return tokens_ >= kRowTokens; }

  /// Each row has learned its own costs, as a process of its own would.
  void Take(size_t turn, double stock_rate) {
    pace_ = (Has("slow")   ? 1.0 / 6
             : Has("fast") ? 0.5
                           : 0) *
            static_cast<double>(whole_.Stats().full_bytes) * stock_rate;
    engine().SetCosts(costs_);
    ReadQueue::Pace(pace_);
    UsePortable(Has("portable"));
    Has("clients") ? Serve(turn) : Ask(turn);
    UsePortable(false);
    ReadQueue::Pace(0);
    costs_ = engine().costs();
  }

  void Print(double stock_rate) const {
    const double rate = Over(tokens_, seconds_);
    std::printf("%s: %zu tokens, %.1f a second, %.2fx stock", name_.c_str(), tokens_, rate, rate / stock_rate);
    if (Has("clients")) std::printf(", %.2fx one client", rate / Over(lone_tokens_, lone_seconds_));
    if (const std::optional<double> share = drafts_.acceptance()) std::printf("; %.1f%% accepted", 100 * *share);
    if (totals_.passes > 0)
      std::printf("; %.1f tokens a pass of %.1f", Over(tokens_, totals_.passes), totals_.tokens / totals_.passes);
    if (totals_.passes > 0 && !Has("clients")) PrintRound();
    std::puts("");
  }

 private:
  Engine& engine() const { return whole_.plan->engine(); }
  bool Has(const char* word) const { return words_.contains(word); }
  Sampling SamplingOf(size_t turn) const {
    Sampling sampling{.max_tokens = kLongestAnswer, .seed = turn, .lookup = !Has("steps")};
    if (!Has("sampled")) sampling.temperature = 0;
    return sampling;
  }

  void Time(const std::function<void()>& work) {
    const PassCosts::Totals before = engine().costs().totals();
    seconds_ += Seconds(work);
    const PassCosts::Totals after = engine().costs().totals();
    for (const auto field : {&PassCosts::Totals::passes, &PassCosts::Totals::tokens, &PassCosts::Totals::waited_seconds,
                             &PassCosts::Totals::draft_seconds})
      totals_.*field += after.*field - before.*field;
  }

  void Ask(size_t turn) {
    ResidentPeak peak;
    Sequence sequence =
        Asked(compression_.kv_memory || Has("steps") ? Open(whole_.plan->model, path_, compression_) : whole_,
              kQuestions.at(turn % kQuestions.size()));
    sequence.cache.disk_read_bytes = 0;
    Time([&] {
      const Generation answer = Answer(sequence, SamplingOf(turn));
      tokens_ += answer.tokens.size();
      drafts_ = drafts_ + answer.drafts;
    });
    disk_seconds_ += Over(sequence.cache.disk_read_bytes, pace_ > 0 ? std::min(pace_, disk_speed_) : disk_speed_);
    resident_ = std::max(resident_, peak.Pause());
  }

  /// The time includes reading the questions.
  void Serve(size_t turn) {
    const Model& model = whole_.plan->model;
    Service service(model, {.compression = compression_, .memory = compression_.kv_memory, .slots = kClients});
    service.RestoreSlot(0, "", path_);
    std::vector<Request> requests;
    for (size_t client = 0; client <= kClients; ++client) {
      std::vector<Token> prompt = whole_.cache.tokens();
      const char* question = kQuestions.at((turn + client) % kQuestions.size());
      std::ranges::copy(PromptForQuestion(model, question, whole_.collector.frame.turn_end, {}),
                        std::back_inserter(prompt));
      requests.push_back({.prompt = prompt, .sampling = SamplingOf(turn + client)});
    }
    lone_seconds_ += Seconds([&] { lone_tokens_ += service.Submit(requests.back()).Finish().text.tokens.size(); });
    Time([&] {
      for (Ticket& ticket : service.SubmitAll(std::span(requests).first(kClients))) {
        const Reply reply = ticket.Finish();
        tokens_ += reply.text.tokens.size();
        drafts_ = drafts_ + reply.timings.drafts;
      }
    });
  }

  /// Its arithmetic is that of a pass of as many tokens over a cache in memory.
  void PrintRound() const {
    const auto tokens = static_cast<size_t>(std::lround(totals_.tokens / totals_.passes));
    const double arithmetic = Seconds([&] { VerifyAnyTokens(whole_, tokens); });
    const double disk = disk_seconds_ / totals_.passes;
    const double drafting = totals_.draft_seconds / totals_.passes;
    const double round = seconds_ / totals_.passes;
    std::printf(
        "; a round takes %.2f s, %.2fx its parts (drafting %.2f, disk %.2f, arithmetic %.2f; it waits "
        "%.2f); resident peak %.2fx the limit of %s",
        round, round / (drafting + std::max(disk, arithmetic)), drafting, disk, arithmetic,
        totals_.waited_seconds / totals_.passes, Over(resident_, compression_.kv_memory.value_or(1)),
        FormatBytes(compression_.kv_memory.value_or(0)).c_str());
  }

  std::string name_;
  const Sequence& whole_;
  std::string path_;
  PassCosts costs_;
  double disk_speed_;
  std::set<std::string> words_;
  Compression compression_;
  double pace_ = 0;
  size_t tokens_ = 0;
  double seconds_ = 0;
  size_t lone_tokens_ = 0;
  double lone_seconds_ = 0;
  double disk_seconds_ = 0;
  size_t resident_ = 0;
  Drafts drafts_;
  PassCosts::Totals totals_;
};

}  // namespace

void MeasureDecoding(const Model& model, const std::string& path, std::span<const std::string> names) {
  Sequence whole = Open(model, path, {.method = "exact", .kv_memory = size_t{1} << 40});
  Residency(whole).LoadIfItFits();
  Stock stock(model, whole.cache.tokens_seen());
  const double disk_speed = Over(CacheFile(path, Checks::kButCheckedPages).info().file_bytes, StreamingSeconds(path));
  std::vector<Row> rows;
  for (const std::string& name : names) rows.emplace_back(name, whole, path, disk_speed);
  for (size_t turn = 0; !std::ranges::all_of(rows, &Row::is_done); ++turn) {
    stock.Step();
    for (Row& row : rows) {
      if (!row.is_done()) row.Take(turn, stock.rate());
    }
  }
  std::printf("the disk streams %.2f GB/s; stock decodes %.2f tokens a second\n", disk_speed / 1e9, stock.rate());
  for (const Row& row : rows) row.Print(stock.rate());
}

}  // namespace kvsift

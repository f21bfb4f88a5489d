#include "session/generate.h"

#include <deque>

#include "session/batcher.h"
#include "session/compressor.h"
#include "session/reply_parser.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// A text in the making.
struct Text {
  Text(const Sequence& sequence, const Sampling& sampling, ReplyFormat* format)
      : decoder(sequence.plan->engine(), sampling, sequence.cache.tokens(), format,
                format != nullptr ? Decoder::Listener(std::bind_front(&Text::OnToken, this)) : nullptr),
        is_parsed(format != nullptr) {
    if (is_parsed) parser.emplace(sequence.plan->engine().vocabulary(), std::vector<std::string>(), format);
  }

  void OnToken(Token token, std::span<const float> /*logits*/) {
    if (!parser || decoder.stop()) return;
    parser->Add(token, parsed);
    if (parser->stop_string()) decoder.End(StopReason::kEndOfText);
  }

  /// Once it has ended, takes what the parser has held back.
  void Settle() {
    if (!parser || !decoder.stop()) return;
    parser->Finish(parsed);
    parser.reset();
  }

  std::string_view content() const {
    const std::string_view text = is_parsed ? parsed.content : decoder.text();
    // Some formats leave it the line ends after a thought.
    return text.substr(parsed.reasoning.empty() ? 0 : std::min(text.size(), text.find_first_not_of('\n')));
  }

  Decoder decoder;
  bool is_parsed;
  std::optional<ReplyParser> parser;
  ReplyText parsed;
};

/// Passes on each text as it grows, once those before it have ended.
class Relay {
 public:
  void Update(std::deque<Text>& texts, const Observer& observer) {
    for (; current_ < texts.size(); ++current_, has_begun_ = false, reasoning_ = content_ = 0) {
      if (!std::exchange(has_begun_, true) && observer.on_start) observer.on_start(current_);
      Text& text = texts[current_];
      text.Settle();
      Send(text.parsed.reasoning, reasoning_, observer.on_reasoning);
      Send(text.content(), content_, observer.on_text);
      if (!text.decoder.stop()) return;
    }
  }

 private:
  static void Send(std::string_view text, size_t& sent, const std::function<void(std::string_view)>& to) {
    const std::string_view news = text.substr(std::exchange(sent, text.size()));
    if (to && !news.empty()) to(news);
  }

  size_t current_ = 0;
  bool has_begun_ = false;
  size_t reasoning_ = 0;  // The bytes that were sent of each.
  size_t content_ = 0;
};

}  // namespace

std::vector<Generation> Generate(std::span<Sequence* const> sequences, const Sampling& sampling,
                                 const Observer& observer, std::span<ReplyFormat> formats) {
  std::deque<Text> texts;
  for (const Sequence* sequence : sequences) {
    const Engine& engine = sequence->plan->engine();
    if (&engine != &sequences[0]->plan->engine())
      throw InputError("sessions that generate together must come from one Model.");
    engine.vocabulary().RequireTokenizer();
    if (sequence->logits.empty()) throw InputError("there is nothing to continue: the prompt is empty.");
    texts.emplace_back(*sequence, sampling, formats.empty() ? nullptr : &formats[texts.size()]);
  }
  Relay relay;
  bool is_alone = sequences.size() == 1;
  std::vector<Strand> strands;
  strands.reserve(sequences.size());
  for (Sequence* sequence : sequences)
    strands.push_back({Decode(*sequence, texts[strands.size()].decoder, is_alone), observer.stop});
  std::vector<Sequence*> going(sequences.begin(), sequences.end());
  ShareMemory(going);
  RunTogether(strands, [&] {
    // After a failure, the caller still gets all that was verified.
    const bool has_failed =
        std::ranges::any_of(strands, [](const Strand& strand) { return strand.failure != nullptr; });
    for (size_t i = 0; has_failed && i < texts.size(); ++i) texts[i].decoder.End(StopReason::kContextFull);
    relay.Update(texts, observer);
    going.clear();
    for (size_t i = 0; i < strands.size(); ++i) {
      if (!strands[i].is_done) going.push_back(sequences[i]);
    }
    is_alone = going.size() == 1;
    if (is_alone) going[0]->allowance = PagePool::kNoLimit;
  });
  std::vector<Generation> generations;
  for (Text& text : texts) {
    const Decoder& decoder = text.decoder;
    text.Settle();
    Sequence& sequence = *sequences[generations.size()];
    const bool is_exact = sequence.IsExact();
    sequence.allowance = PagePool::kNoLimit;
    Drive(Compressor(sequence).Settle());
    generations.push_back({std::string(text.content()), decoder.tokens(),
                           decoder.stop().value_or(StopReason::kEndOfText), is_exact, decoder.drafts,
                           is_exact ? "" : sequence.Stats().warning, text.parsed.reasoning});
  }
  return generations;
}

}  // namespace kvsift

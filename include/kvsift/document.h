#pragma once
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvsift/files.h"
#include "kvsift/image.h"
#include "kvsift/session.h"
#include "kvsift/shelf.h"

namespace kvsift {

/// How a document and its questions are put to the model.
struct PromptOptions {
  std::string system;              ///< An optional system prompt. It is pinned with the template's prefix.
  std::string chat_template;       ///< Jinja, or one of llama.cpp's built-in names, in place of the model's template.
  std::string answer_prefix;       ///< Forced at the start of each answer, and not returned.
  std::optional<bool> jinja = {};  ///< False takes llama.cpp's built-in version of the template.
  std::string template_arguments = {};  ///< A JSON object of variables for it. Thinking is off unless they turn it on.
  bool splits_reasoning = true;         ///< Sets an answer's thinking apart from its text.
  std::optional<size_t> reasoning_budget = {};  ///< The tokens after which the model is made to end its thinking.
};

/// Greedy, and of at most 512 tokens. A Sampling of your own starts from llama.cpp's defaults, which are neither.
inline Sampling AnswerSampling() { return {.max_tokens = 512, .temperature = 0}; }

/// What a document will take once it is read.
struct Estimate {
  size_t tokens = 0;
  size_t unread_tokens = 0;  ///< Those that are neither read nor on its shelf.
  size_t memory_bytes = 0;   ///< For the cache, at its peak.
  size_t disk_bytes = 0;     ///< For what spills, or for the windows of `skim`.
  double seconds = 0;        ///< Under `skim`, about how long reading will take.
  bool is_dated = false;  ///< The chat template prints the date, so a shelf's cache serves only on the day it is made.
};

struct DocumentText;
struct Excerpt;

/// A text that is read and compressed once, and then answers any number of questions.
/// A method that needs the question, or works only while decoding, reads it again for each. No answer affects another.
/// Under `skim` it may have any length, but no images, and cannot be saved.
/// Use it from one thread at a time.
class Document {
 public:
  /// Tokenises and checks the text, but does not read it yet. Throws InputError.
  /// By default it forgets nothing, and spills what does not fit in memory.
  /// Any `images` come before the text, which may then be empty, and are compressed with it.
  Document(const Model& model, std::string_view text, const Compression& compression = {},
           const PromptOptions& prompt = {}, std::span<const Image> images = {});

  /// The same for files.
  static Document FromFiles(const Model& model, const Files& files, const Compression& compression = {},
                            const PromptOptions& prompt = {}, std::span<const Image> images = {});

  /// Any saved cache, ready for questions. Throws InputError as Session::Load does.
  static Document Load(const Model& model, const std::string& path, std::string_view answer_prefix = "");
  /// `room` is as in Session::Load.
  static Document Load(const Model& model, const std::string& path, std::string_view answer_prefix,
                       const Compression& room);
  /// The same for a conversation that was held with the template of `prompt`, whose `system` does not count.
  static Document LoadWith(const Model& model, const std::string& path, const PromptOptions& prompt,
                           const Compression& room = {});
  /// Reads the text if that is not done, and writes a .kvs file, whole or not at all.
  /// Throws InputError if `path` cannot be written, or if the method reads the text for each question.
  void Save(const std::string& path, const Observer& observer = {});

  /// Puts more files after the text, each under its name. Only they will be read. Throws InputError.
  void Add(const Files& files);
  /// Read will take what it can from the shelf, and leave its cache there. If it cannot, `stats().warning` says why.
  void UseShelf(const Shelf& shelf);
  /// Under `skim`, it runs the model for a moment, and throws as Read would if the windows have no room.
  Estimate estimate() const;

  /// A copy for another thread. It shares the cache if the text has been read, and its timings start at zero.
  Document Fork() const;

  /// Throws the InputError that Ask would, without the wait.
  void CheckQuestion(std::string_view question) const;

  /// Whether every question gets its own pass over the text.
  bool ReadsPerQuestion() const;

  /// Reads the text, unless that is done or must wait for a question. After an exception it can be called again.
  void Read(const Observer& observer = {});

  /// Reads the text first if need be. Whatever it throws, the document can answer the next question.
  Generation Ask(std::string_view question, const Sampling& sampling = AnswerSampling(), const Observer& observer = {});

  /// Answers up to 16 questions at a time, as Session::GenerateTogether does. Under a budget or a memory limit it takes
  /// only as many at a time as have room for their longest answers. A bad question is refused before any is answered.
  std::vector<Generation> AskAll(std::span<const std::string> questions, const Sampling& sampling = AnswerSampling(),
                                 const Observer& observer = {});

  /// The passages that an answer to this question drew on, the best first. The two go through the model once more.
  std::vector<Source> Cite(std::string_view question, const Generation& answer, const Observer& observer = {});
  /// One page that needs no other file: the answers, and the text with their sources marked.
  std::string SourcesPage(std::span<const CitedAnswer> answers) const;

  /// The cache as it stood after compression; with a pass per question, the latest. `exact` covers the answers so
  /// far, and so do the peak and the bytes read of one that has spilled.
  const CacheStats& stats() const { return stats_; }
  /// The same; empty until then.
  KeptMap kept_map() const;
  /// With the method filled in.
  const Compression& compression() const { return compression_; }
  /// Reading and all the answers so far.
  const Timings& timings() const { return timings_; }

 private:
  Document(Session session, DocumentText text);

  bool IsRead() const;
  Session ReadRest(const Observer& observer, std::string& warning) const;
  std::vector<Token> QuestionTokens(std::string_view question) const;
  size_t QuestionsAtOnce(std::span<const std::vector<Token>> questions, const Sampling& sampling) const;
  Session Copy() const;
  Session ForkFor(std::span<const Token> question, size_t at_once, const Observer& observer);
  void NoteAnswer(const Session& fork);
  void SetText(DocumentText text);

  // Under `skim`.
  Document OfExcerpt(const Excerpt& excerpt) const;
  Estimate EstimateOfSkimming() const;
  /// With no questions, it only reads.
  std::vector<Excerpt> Skim(std::span<const std::string> questions, const Observer& observer);
  std::vector<Generation> AskSkimmed(std::span<const std::string> questions, const Sampling& sampling,
                                     const Observer& observer);
  void NoteSkimmed(CacheStats stats, double share);

  Model model_;
  Session session_;
  Compression compression_;
  std::shared_ptr<const DocumentText> text_;
  CacheStats stats_;
  KeptMap latest_map_;  // Only with a pass per question, or under `skim`.
  Timings timings_;
};

}  // namespace kvsift

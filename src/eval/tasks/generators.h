// The generated tasks. Each makes a sample that grows with `units`, whose meaning is its own.
#pragma once
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "eval/tasks/haystack.h"
#include "eval/tasks/sample.h"

namespace kvsift {

enum class Filler : uint8_t { kNoise, kProse, kNeedles };
enum class Item : uint8_t { kWord, kNumber, kUuid };

/// One of RULER's needle tasks.
struct NeedleTask {
  Filler filler;
  Item key = Item::kWord;
  Item value = Item::kNumber;
  size_t keys = 1;
  size_t values = 1;                 // Per key.
  size_t keys_asked = 1;             // In one question.
  size_t questions = 1;              // Each about other keys.
  std::optional<double> depth = {};  // From 0 to 1. Unset: anywhere.
};

Sample MakeNeedles(const NeedleTask& task, const Haystack& prose, size_t units, Draws draws);
/// Facts that are unlike one another, so that their keys are hard to mix up.
Sample MakeFacts(const Haystack& prose, size_t units, Draws draws);
/// Six facts, asked for at once.
Sample MakeExtraction(const Haystack& prose, size_t units, Draws draws);
/// A passage that nobody could guess, scored by its lines.
Sample MakeQuotation(const Haystack& prose, size_t units, Draws draws);
/// A system prompt's rules, which the long chat after it never calls on.
Sample MakeInstructions(const Haystack& prose, size_t units, Draws draws);
/// A dialogue whose turns each need another part of the text.
Sample MakeTurns(const Haystack& prose, size_t units, Draws draws);
Sample MakePasskey(size_t units, Draws draws);
Sample MakeVariableTracking(size_t units, Draws draws);
/// `length` is the sample's, in tokens.
Sample MakeCommonWords(size_t length, size_t units, Draws draws);
Sample MakeFrequentWords(size_t length, size_t units, Draws draws);

/// Questions that some of many documents answer.
struct QaCorpus {
  struct Entry {
    std::string question;
    std::vector<std::string> answers;
    std::vector<size_t> needed;  // Indices of documents.
    size_t related_begin = 0;    // These others are the first distractors.
    size_t related_end = 0;
  };

  std::vector<std::string> documents;
  std::vector<Entry> entries;
};

// Each takes a file's text, calls it `name`, and throws InputError.
QaCorpus ParseSquad(std::string_view text, const std::string& name);
QaCorpus ParseHotpotQa(std::string_view text, const std::string& name);
Sample MakeQa(const QaCorpus& corpus, size_t units, Draws draws);

}  // namespace kvsift

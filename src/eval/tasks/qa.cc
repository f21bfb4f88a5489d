#include <algorithm>
#include <map>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "eval/tasks/generators.h"

namespace kvsift {
namespace {

QaCorpus Parse(std::string_view text, const std::string& name, std::string_view format,
               void (*read)(const Json&, QaCorpus&)) {
  QaCorpus corpus;
  try {
    read(ParseJson(text, 12), corpus);
  } catch (const JsonPastLimit& error) {
    throw InputError(Cat(Quote(name), " ", error.what(), " for ", format, "'s JSON."));
  } catch (const Json::exception& error) {
    throw InputError(Cat(Quote(name), " is not ", format, "'s JSON: ", Quote(error.what()), "."));
  }
  if (corpus.entries.empty()) throw InputError(Cat(Quote(name), " has no question with an answer."));
  return corpus;
}

void ReadSquad(const Json& json, QaCorpus& corpus) {
  for (const Json& article : json.at("data")) {
    const size_t first = corpus.documents.size();
    for (const Json& paragraph : article.at("paragraphs")) {
      for (const Json& item : paragraph.at("qas")) {
        QaCorpus::Entry entry{item.at("question").get<std::string>(),
                              {},
                              {corpus.documents.size()},
                              first,
                              first + article.at("paragraphs").size()};
        for (const Json& answer : item.at("answers")) entry.answers.push_back(answer.at("text").get<std::string>());
        if (!entry.answers.empty()) corpus.entries.push_back(std::move(entry));
      }
      corpus.documents.push_back(paragraph.at("context").get<std::string>());
    }
  }
}

void ReadHotpotQa(const Json& json, QaCorpus& corpus) {
  std::map<std::string, size_t> indices;
  for (const Json& item : json) {
    QaCorpus::Entry entry{item.at("question").get<std::string>(), {item.at("answer").get<std::string>()}, {}};
    for (const Json& page : item.at("context")) {
      const std::string document =
          page.at(0).get<std::string>() + "\n" + Join(page.at(1).get<std::vector<std::string>>(), "");
      const auto [known, is_new] = indices.try_emplace(document, corpus.documents.size());
      if (is_new) corpus.documents.push_back(document);
      entry.needed.push_back(known->second);
    }
    if (!entry.needed.empty()) corpus.entries.push_back(std::move(entry));
  }
}

}  // namespace

QaCorpus ParseSquad(std::string_view text, const std::string& name) { return Parse(text, name, "SQuAD", ReadSquad); }

QaCorpus ParseHotpotQa(std::string_view text, const std::string& name) {
  return Parse(text, name, "HotpotQA", ReadHotpotQa);
}

Sample MakeQa(const QaCorpus& corpus, size_t units, Draws draws) {
  const QaCorpus::Entry& entry = corpus.entries[draws.Below(corpus.entries.size())];
  std::vector<size_t> chosen = entry.needed;
  std::set<size_t> taken(chosen.begin(), chosen.end());
  for (size_t related = entry.related_begin; chosen.size() < entry.needed.size() + units;) {
    const size_t next = related < entry.related_end ? related++ : draws.Below(corpus.documents.size());
    // Documents repeat only once the corpus is used up.
    if (taken.size() == corpus.documents.size() || taken.insert(next).second) chosen.push_back(next);
  }
  draws.Shuffle(chosen);
  constexpr std::string_view kInstruction =
      "Answer the question from the documents. Give just the answer, with no other words.";
  std::string context(kInstruction);
  for (size_t i = 0; i < chosen.size(); ++i) context += Cat("\n\nDocument ", i + 1, ":\n", corpus.documents[chosen[i]]);
  return {context,
          {{Cat(kInstruction, "\n\nQuestion: ", entry.question), "Answer:", entry.answers, 32, Metric::kAnyFound}}};
}

}  // namespace kvsift

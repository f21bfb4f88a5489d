#include "kvsift/service.h"

#include <gmock/gmock.h>

#include <list>
#include <random>

#include "base/strings.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

using std::chrono::seconds;

/// About 3 bytes to a token.
std::string Prose(size_t from, size_t bytes) {
  static const std::string handbook = ContentOf("examples/station-handbook.txt");
  return handbook.substr(from, bytes) + '.';
}

/// A grammar keeps the reply to whole characters, so that its text can come back in the next prompt.
Request Asking(std::vector<Message> messages, size_t tokens = 8) {
  return {.prompt = Chat{std::move(messages)},
          .sampling = {.max_tokens = tokens, .temperature = 0, .grammar = "root ::= [a-z ] root"}};
}

/// In f32, where the size of a batch hardly changes the rounding of a method that evicts.
ServiceOptions Keeping(Compression compression) {
  compression.key_type = compression.value_type = CacheType::kF32;
  return {.compression = std::move(compression)};
}

Reply Answer(Service& service, const Request& request) { return service.Submit(request).Finish(); }

TEST(Service, AnswersAsASessionDoes) {
  const Request request = Asking({{Role::kUser, Prose(0, 900)}}, 30);
  const ServiceOptions options = Keeping({});
  Service service(Babbler(), options);
  Session session(Babbler(), options.compression);
  session.Read(Babbler().TokenizeFormatted(service.ApplyTemplate(std::get<Chat>(request.prompt))));
  EXPECT_EQ(Answer(service, request).text.content, session.Generate(request.sampling).text);
}

class ServedMethod : public testing::TestWithParam<Compression> {};
INSTANTIATE_TEST_SUITE_P(Kinds, ServedMethod,
                         testing::Values(Compression{.method = "none"}, Compression{.method = "kvzip", .ratio = 0.75},
                                         Compression{.method = "adakv(snapkv)", .budget = 200},
                                         Compression{.method = "h2o", .budget = 200},
                                         Compression{.method = "keyrerotation(expectedattention)", .ratio = 0.5},
                                         Compression{.method = "simlayerkv(n_recent=64)", .ratio = 0.5},
                                         Compression{.method = "think(0.5)"}),
                         [](const auto& run) { return run.param.method.substr(0, run.param.method.find('(')); });

TEST_P(ServedMethod, ATurnReadsOnlyItsNewTokens) {
  Service service(Babbler(), Keeping(GetParam()));
  std::vector<Message> messages;
  size_t known = 0;
  for (size_t turn = 0; turn < 5; ++turn) {
    messages.push_back({Role::kUser, Prose(turn * 700, 700)});
    const Reply reply = Answer(service, Asking(messages));
    EXPECT_NEAR(reply.cached_tokens, known, 8) << turn;
    messages.push_back({Role::kAssistant, reply.text.content});
    known = reply.prompt_tokens + Babbler().Tokenize(reply.text.content).size();
  }
}

TEST_P(ServedMethod, RegeneratingAndEditingStartFromACheckpoint) {
  Service service(Babbler(), Keeping(GetParam()));
  std::vector<Message> messages = {{Role::kUser, Prose(0, 1500)}};
  const Reply first = Answer(service, Asking(messages));
  messages.insert(messages.end(), {{Role::kAssistant, first.text.content}, {Role::kUser, "Who cooks?"}});
  const Reply second = Answer(service, Asking(messages));
  const Reply again = Answer(service, Asking(messages));
  EXPECT_GE(again.cached_tokens + 1, again.prompt_tokens);
  EXPECT_EQ(again.text.content, second.text.content);

  messages.back().content = "Is it cold?";
  const Reply edited = Answer(service, Asking(messages));
  EXPECT_GT(edited.cached_tokens, first.prompt_tokens);
  // The question that was taken back has left no trace.
  Service fresh(Babbler(), Keeping(GetParam()));
  Answer(fresh, Asking({messages[0]}));
  EXPECT_EQ(edited.text.content, Answer(fresh, Asking(messages)).text.content);
}

TEST_P(ServedMethod, ANewQuestionReusesADocumentAndGetsAFreshServicesAnswer) {
  const std::string document = Prose(0, 4000);
  for (const bool is_system : {true, false}) {
    const auto asking = [&](const std::string& question) {
      if (is_system) return Asking({{Role::kSystem, document}, {Role::kUser, question}});
      return Asking({{Role::kUser, Cat(document, "\n\n", question)}});
    };
    Service service(Babbler(), Keeping(GetParam()));
    Answer(service, asking("Who cooks on Sundays?"));
    const Reply reply = Answer(service, asking("Is it cold?"));
    EXPECT_LT(reply.prompt_tokens - reply.cached_tokens, 24);
    Service fresh(Babbler(), Keeping(GetParam()));
    const Reply expected = Answer(fresh, asking("Is it cold?"));
    EXPECT_EQ(reply.text.content, expected.text.content);
    EXPECT_EQ(reply.cache.entries_mean, expected.cache.entries_mean);
  }
}

TEST(Service, ALongChatKeepsFewCheckpointsAndAnOldTurnIsNearOne) {
  Service service(Babbler(), {.compression = {.method = "tova", .budget = 64, .endless = true}});
  std::vector<Message> messages;
  std::vector<size_t> lengths;
  for (size_t turn = 0; turn < 100; ++turn) {
    messages.push_back({Role::kUser, Prose(turn * 100, 40)});
    const Reply reply = Answer(service, Asking(messages, 2));
    messages.push_back({Role::kAssistant, reply.text.content});
    lengths.push_back(reply.prompt_tokens);
  }
  EXPECT_LE(service.stats().checkpoints_in_memory + service.stats().checkpoints_on_disk, 20);
  for (const size_t turn : {98, 90, 75}) {
    messages.resize(2 * turn + 1);
    messages.back().content = "Edited.";
    EXPECT_LE(lengths[turn] - Answer(service, Asking(messages)).cached_tokens, lengths.back() - lengths[turn]);
  }
}

TEST(Service, ACacheMadeForOneQuestionServesNoOther) {
  Service service(Babbler(), Keeping({.method = "finch"}));
  const auto asking = [](const char* question) {
    return Asking({{Role::kUser, Cat(Prose(0, 1500), "\n\n", question)}});
  };
  const Reply first = Answer(service, asking("Who cooks?"));
  EXPECT_TRUE(first.cache.saw_question);
  EXPECT_EQ(Answer(service, asking("Who cooks?")).cached_tokens, first.prompt_tokens);
  EXPECT_EQ(Answer(service, asking("Who cooks? And when?")).cached_tokens, 0);
}

TEST(Service, OwnersAndCompressionsShareNothing) {
  Service service(Babbler(), {});
  Request request = Asking({{Role::kUser, Prose(0, 900)}});
  Answer(service, request);
  request.owner = "other";
  EXPECT_EQ(Answer(service, request).cached_tokens, 0);
  request.compression = {.method = "tova"};
  EXPECT_EQ(Answer(service, request).cached_tokens, 0);
  EXPECT_GT(Answer(service, request).cached_tokens, 0);
  request.compression = {.method = "qfilter(file='tests/data/tiny-v1.cal.json')"};
  EXPECT_THAT([&] { service.Submit(request); }, FailsWith("file"));
}

TEST(Service, IdleCachesMoveToDiskAndComeBack) {
  ServiceOptions options = Keeping({});
  options.memory = 1 << 20;
  Service service(Babbler(), options);
  std::vector<std::string> answers;
  for (size_t index = 0; index < 12; ++index) {
    const Reply reply = Answer(service, Asking({{Role::kUser, Prose(index % 6 * 500, 1500)}}));
    answers.push_back(reply.text.content);
    if (index < 6) continue;
    EXPECT_GE(reply.cached_tokens + 1, reply.prompt_tokens);
    EXPECT_EQ(answers[index], answers[index - 6]);
  }
  EXPECT_GT(service.stats().checkpoints_on_disk, 0);
  EXPECT_LE(service.stats().peak_memory_bytes, 1 << 20);
}

TEST(Service, RepliesThatOutgrowTheMemoryTogetherTakeTurns) {
  ServiceOptions options = Keeping({});
  const auto asking = [](size_t index) {
    Request request = Asking({{Role::kUser, Prose(index * 500, 60)}});
    request.sampling = {.max_tokens = 700, .temperature = 0, .ignore_eos = true};
    return request;
  };
  Service roomy(Babbler(), options);
  options.memory = 1400 << 10;
  Service tight(Babbler(), options);
  std::list<Ticket> tickets;
  for (size_t index = 0; index < 3; ++index) tickets.push_back(tight.Submit(asking(index)));
  for (size_t index = 0; Ticket& ticket : tickets) {
    const Reply reply = ticket.Finish();
    EXPECT_EQ(reply.timings.predicted.tokens, 700);
    EXPECT_EQ(reply.text.content, Answer(roomy, asking(index++)).text.content);
  }
  EXPECT_GT(tight.stats().stepped_requests, tight.stats().decode_steps);
  EXPECT_LE(tight.stats().peak_memory_bytes, *options.memory);
}

TEST(Service, APromptThatCannotFitIsRefusedAndAReplyThatCannotIsCutShort) {
  Service service(Babbler(), {.compression = {.method = "none"}, .memory = 300 << 10});
  EXPECT_THAT([&] { service.Submit(Asking({{Role::kUser, Prose(0, 4000)}})); }, FailsWith("--kv-memory is"));
  const Reply reply = Answer(service, {.prompt = "Once", .sampling = {.ignore_eos = true}});
  EXPECT_EQ(reply.stop, StopReason::kContextFull);
  EXPECT_GT(reply.timings.predicted.tokens, 300);
}

TEST(Service, AFullQueueRefusesAndADroppedTicketFreesItsSlot) {
  Service service(Babbler(),
                  {.compression = {.method = "tova", .budget = 64, .endless = true}, .slots = 1, .queue = 1});
  const Request endless{.prompt = "Once", .sampling = {.ignore_eos = true}};
  std::optional<Ticket> running = service.Submit(endless);
  Ticket waiting = service.Submit(Asking({{Role::kUser, "Hi"}}));
  EXPECT_THAT([&] { service.Submit(endless); }, FailsWith<Unavailable>("queue is full"));
  running.reset();
  EXPECT_EQ(waiting.Finish().timings.predicted.tokens, 8);

  Ticket late = service.Submit(endless);
  service.Close(seconds(0));
  EXPECT_THAT([&] { late.Finish(); }, FailsWith<Unavailable>("shutting down"));
  EXPECT_THAT([&] { service.Submit(endless); }, FailsWith<Unavailable>("shutting down"));
}

TEST(Service, WhateverCameBeforeAnUncutCacheGivesAFreshAnswer) {
  ServiceOptions options = Keeping({});
  options.memory = 2 << 20;
  Service service(Babbler(), options);
  std::mt19937 random(1);
  std::vector<std::vector<Message>> conversations(4);
  for (size_t run = 0; run < 40; ++run) {
    std::vector<Message> messages = conversations[random() % 4];
    messages.resize(2 * (random() % (messages.size() / 2 + 1)));
    messages.push_back({Role::kUser, Prose(random() % 3 * 100, 1 + random() % 400)});
    Request request = Asking(messages, 1 + random() % 4);
    request.alternatives = 0;
    const Reply reply = Answer(service, request);
    request.owner = Cat(run);
    const Reply fresh = Answer(service, request);
    EXPECT_EQ(reply.text.tokens[0].drawn.log_probability, fresh.text.tokens[0].drawn.log_probability) << run;
    messages.push_back({Role::kAssistant, random() % 2 == 0 ? "edited" : "edited twice"});
    conversations[random() % 4] = messages;
  }
  EXPECT_GT(service.stats().cached_tokens, service.stats().timings.prompt.tokens / 8);
}

}  // namespace
}  // namespace kvsift

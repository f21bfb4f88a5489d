#include <gmock/gmock.h>

#include <list>

#include "kvsift/service.h"
#include "support/costs.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

/// About 3 bytes to a token.
std::string Handbook(size_t from, size_t bytes) {
  return ContentOf("examples/station-handbook.txt").substr(from, bytes) + '.';
}

Request Saying(const std::string& text, uint32_t seed = 1) {
  return {.prompt = Chat{{{Role::kUser, text}}},
          .sampling = {.max_tokens = 40, .seed = seed, .grammar = "root ::= [a-z ] root"},
          .alternatives = 2};
}

ServiceOptions Within(size_t bytes) { return {.compression = InF32({.kv_memory = bytes}), .memory = bytes}; }

class ExactService : public testing::Test {
 protected:
  void ExpectAsWhole(const Reply& reply, const Request& request) {
    const Reply expected = whole_.Submit(request).Finish();
    EXPECT_EQ(reply.text.content, expected.text.content);
    EXPECT_EQ(reply.stop, expected.stop);
    EXPECT_TRUE(reply.cache.exact);
    ASSERT_EQ(reply.text.tokens.size(), expected.text.tokens.size());
    for (size_t i = 0; i < reply.text.tokens.size(); ++i)
      EXPECT_EQ(reply.text.tokens[i].drawn.log_probability, expected.text.tokens[i].drawn.log_probability);
  }

  Service whole_{Babbler(), {.compression = InF32({.method = "none"})}};
};

TEST_F(ExactService, RequestsOfAnySizeShareOneLimit) {
  FixCosts(Babbler(), 1e7);
  Service service(Babbler(), Within(1'000'000));
  std::vector<Request> requests;
  requests.reserve(9);
  for (size_t i = 0; i < 9; ++i)
    requests.push_back(Saying(Handbook(i % 3 == 2 ? 100 * i : 0, i % 3 == 1 ? 200 : 3600) + Handbook(9 * i, 40), i));
  requests[3].stop_strings = {"e"};
  std::list<Ticket> tickets;
  for (const Request& request : requests) tickets.push_back(service.Submit(request));
  size_t drafted = 0;
  for (size_t i = 0; Ticket& ticket : tickets) {
    const Reply reply = ticket.Finish();
    ExpectAsWhole(reply, requests[i++]);
    drafted += reply.timings.drafts.drafted;
  }
  EXPECT_GT(drafted, 0);
  EXPECT_GT(service.stats().stepped_requests, service.stats().decode_steps);
}

TEST_F(ExactService, AnEditReadsOnlyWhatChanged) {
  Service service(Babbler(), Within(600'000));
  service.Submit(Saying(Handbook(0, 4500))).Finish();
  const Request edited = Saying(Handbook(0, 3000) + Handbook(5000, 60));
  const Reply reply = service.Submit(edited).Finish();
  ExpectAsWhole(reply, edited);
  EXPECT_LT(reply.timings.prompt.tokens, 45);
  EXPECT_GT(reply.cache.disk_bytes, 0);
  EXPECT_LE(service.Submit(edited).Finish().timings.prompt.tokens, 1);
}

TEST_F(ExactService, IdleCachesGiveUpTheDiskToNewOnes) {
  ServiceOptions options = Within(600'000);
  const size_t one = Service(Babbler(), options).Submit(Saying(Handbook(0, 3000))).Finish().cache.disk_bytes;
  options.compression.spill_size = 2 * one;
  Service service(Babbler(), options);
  for (size_t i = 0; i < 4; ++i) {
    const Request request = Saying(Handbook(1000 * i, 3000));
    ExpectAsWhole(service.Submit(request).Finish(), request);
  }
  EXPECT_THAT([&] { service.Submit(Saying(Handbook(0, 7000))); }, FailsWith("--spill-size"));
}

TEST_F(ExactService, ASlotsFileServesAnotherLimit) {
  const TemporaryFile file("exact-slot.kvs", "");
  Service first(Babbler(), Within(600'000));
  first.SaveSlot(first.Submit(Saying(Handbook(0, 3000))).Finish().slot, "", file.path);
  Service second(Babbler(), Within(800'000));
  second.RestoreSlot(0, "", file.path);
  const Request request = Saying(Handbook(0, 3000) + " Why?");
  const Reply reply = second.Submit(request).Finish();
  ExpectAsWhole(reply, request);
  EXPECT_LT(reply.timings.prompt.tokens, 30);
}

}  // namespace
}  // namespace kvsift

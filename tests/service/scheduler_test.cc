#include <gtest/gtest.h>

#include <list>
#include <random>

#include "kvsift/service.h"
#include "support/files.h"
#include "support/models.h"

namespace kvsift {
namespace {

struct Client {
  Ticket ticket;
  size_t tokens;
};

void ExpectToFinish(Client& client) { EXPECT_EQ(client.ticket.Finish().timings.predicted.tokens, client.tokens); }

class Scheduling : public testing::TestWithParam<Compression> {};
INSTANTIATE_TEST_SUITE_P(Kinds, Scheduling,
                         testing::Values(Compression{.method = "none"}, Compression{.method = "exact"},
                                         Compression{.method = "kvzip", .budget = 256},
                                         Compression{.method = "kvcompose", .ratio = 0.5},
                                         Compression{.method = "adakv(compactor)", .budget = 96},
                                         Compression{.method = "keyrerotation(h2o)", .budget = 64}),
                         [](const auto& run) { return run.param.method.substr(0, run.param.method.find('(')); });

TEST_P(Scheduling, WhateverIsAdmittedFinishesWithinItsPromise) {
  const std::string prose = ContentOf("examples/station-handbook.txt");
  for (uint32_t seed = 0; seed < 3; ++seed) {
    std::mt19937 random(seed);
    const size_t memory = (800 + random() % 600) << 10;
    Service service(Babbler(), {.compression = GetParam(), .memory = memory, .slots = 2 + random() % 7});
    std::list<Client> clients;
    for (size_t arrival = 0; arrival < 24; ++arrival) {
      const std::string text = prose.substr(random() % 3 * 1000, 100 + random() % 500);
      const size_t tokens = 1 + random() % 120;
      clients.push_back({service.Submit({.prompt = Chat{{{Role::kUser, text}}},
                                         .sampling = {.max_tokens = tokens, .seed = seed, .ignore_eos = true}}),
                         tokens});
      const auto other = std::next(clients.begin(), static_cast<ptrdiff_t>(random() % clients.size()));
      const size_t act = random() % 8;
      if (act == 0) ExpectToFinish(*other);
      if (act == 1) other->ticket.Next(std::chrono::hours(1));
      if (act <= 2) clients.erase(other);
    }
    for (Client& client : clients) ExpectToFinish(client);
    EXPECT_LE(service.stats().peak_memory_bytes, memory) << seed;
    EXPECT_EQ(service.stats().memory_overruns, 0) << seed;
  }
}

}  // namespace
}  // namespace kvsift

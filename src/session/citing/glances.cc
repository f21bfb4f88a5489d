#include "session/citing/glances.h"

#include <cmath>

#include "cache/evicting/head_view.h"
#include "kernels/entries.h"
#include "session/residency.h"

namespace kvsift {
namespace {

constexpr size_t kKeysAtOnce = 8 * kPageEntries;

constexpr size_t kRecordedAtOnce = 64;
constexpr float kUnseen = -1e30F;

/// What a query of one of the group's heads makes of its product with a key, at so many tokens' distance.
float LogitOf(float product, float distance, size_t member, const LayerShape& shape, const AttentionRules& rules) {
  float logit = product * shape.scale;
  if (rules.soft_cap > 0) logit = rules.soft_cap * std::tanh(logit / rules.soft_cap);
  return distance < 0 ? kUnseen : logit - (rules.slopes != nullptr ? rules.slopes[member] * distance : 0);
}

/// Follows each row's softmax through a head's keys.
class Gaze {
 public:
  Gaze(const HeadView& head, size_t tokens, const std::vector<bool>& citable)
      : shape_(head.shape()),
        rules_(shape_.RulesFrom(head.head() * shape_.group)),
        first_token_(head.tokens_seen() - tokens),
        citable_(citable),
        queries_(tokens * shape_.group, shape_.key_size, head.NewestQueries(tokens).Packed()),
        rows_(queries_.rows()) {}

  void Meet(const Matrix& keys, std::span<const uint32_t> sources) {
    Matrix logits = queries_ * keys.Transposed();
    for (size_t index = 0; index < rows_.size(); ++index) {
      Row& row = rows_[index];
      const size_t own = first_token_ + index / shape_.group;
      const std::span<float> line = logits[index].first(sources.size());
      size_t top = 0;
      for (size_t j = 0; j < line.size(); ++j) {
        const float logit = line[j] = LogitOf(line[j], static_cast<float>(own) - static_cast<float>(sources[j]),
                                              index % shape_.group, shape_, rules_);
        if (logit > line[top]) top = j;
        if (logit > row.best && sources[j] < citable_.size() && citable_[sources[j]])
          row = {logit, sources[j], row.log_total};
      }
      const float highest = line[top];
      Softmax(line);
      row.Add(highest - std::log(line[top]));
    }
  }

  std::vector<Glance> Finish() {
    std::vector<Glance> glances;
    for (Row& row : rows_) {
      if (rules_.sinks != nullptr) row.Add(rules_.sinks[glances.size() % shape_.group]);
      glances.push_back({row.token, std::exp(row.best - row.log_total)});
    }
    return glances;
  }

 private:
  struct Row {
    float best = kUnseen;
    uint32_t token = 0;
    float log_total = kUnseen;

    void Add(float logit) {
      log_total = std::max(logit, log_total) + std::log1p(std::exp(-std::abs(logit - log_total)));
    }
  };

  const LayerShape& shape_;
  AttentionRules rules_;
  size_t first_token_;
  const std::vector<bool>& citable_;
  Matrix queries_;
  std::vector<Row> rows_;
};

void MeetFull(const FullCache& full, const PageLayout& layout, HeadId head,
              const std::function<void(const Matrix& keys, std::span<const uint32_t> sources)>& meet) {
  Matrix keys(kKeysAtOnce, layout.key_size);
  std::vector<uint32_t> sources;
  size_t token = 0;
  full.ForEachPage(head, [&](std::byte* page) {
    for (size_t slot = 0; slot < kPageEntries && token < full.size(); ++slot) {
      ReadKey({layout, &page, kPageEntries}, slot, keys[sources.size()].data());
      sources.push_back(static_cast<uint32_t>(token++));
    }
    if (sources.size() < kKeysAtOnce && token < full.size()) return;
    meet(keys, sources);
    sources.clear();
  });
}

size_t TokensThatFit(Sequence& fork, size_t remaining) {
  const Plan& plan = *fork.plan;
  size_t most = std::min({kRecordedAtOnce, remaining, plan.engine().micro_batch(),
                          SaturatingSub(plan.context(), fork.cache.context_used())});
  most = std::min(most, Residency(fork).BatchTokens(remaining, Purpose::kWithinText));
  size_t query_bytes = 0;
  for (const LayerShape& layer : plan.shape.layers) query_bytes += layer.query_heads() * layer.key_size * sizeof(float);
  const size_t room =
      SaturatingSub(std::min(fork.cache.ledger()->reclaimable_room(), fork.allowance), plan.BufferBytes());
  return std::min(most, std::max<size_t>(1, room / (query_bytes + 2 * plan.shape.page_row_bytes() / kPageEntries)));
}

}  // namespace

Passes RunRecorded(Sequence& fork, std::span<const Token> tokens, std::function<void(size_t count)> on_pass) {
  fork.cache.heads().Widen();
  fork.DropWorkingSet();
  for (size_t done = 0, count = 0; done < tokens.size(); done += count) {
    fork.cache.heads().signals().ResizeRings(0, 0);
    count = TokensThatFit(fork, tokens.size() - done);
    if (count == 0) break;
    fork.cache.heads().signals().ResizeRings(count, 0);
    try {
      co_yield fork.Pass(tokens.subspan(done, count), {.rings = true}, Purpose::kWithinText);
    } catch (const MemoryError&) {
      if (done == 0) throw;
      break;
    }
    on_pass(count);
  }
}

std::vector<float> AttentionOf(const TokenCache& cache, HeadId id, size_t member, size_t tokens) {
  const HeadView head(cache.heads(), id);
  const LayerShape& shape = head.shape();
  const AttentionRules rules = shape.RulesFrom(head.head() * shape.group);
  const size_t size = cache.tokens_seen();
  const Matrix queries = head.NewestQueries(tokens).Columns(member * shape.key_size, shape.key_size).Transposed();
  // The last column is for a sink.
  Matrix weights(tokens, size + 1);
  MeetFull(cache.full(), cache.shape().layout(id.layer), id,
           [&](const Matrix& keys, std::span<const uint32_t> sources) {
             const Matrix products = keys * queries;
             for (size_t key = 0; key < sources.size(); ++key) {
               for (size_t row = 0; row < tokens; ++row) {
                 const float distance = static_cast<float>(size - tokens + row) - static_cast<float>(sources[key]);
                 weights[row][sources[key]] = LogitOf(products[key][row], distance, member, shape, rules);
               }
             }
           });
  for (size_t row = 0; row < tokens; ++row) {
    weights[row][size] = rules.sinks != nullptr ? rules.sinks[member] : kUnseen;
    Softmax(weights[row]);
  }
  return weights.Columns(0, size).ColumnSums();
}

std::vector<Glance> GlancesOf(const TokenCache& cache, HeadId id, size_t tokens, const std::vector<bool>& citable) {
  const HeadView head(cache.heads(), id);
  Gaze gaze(head, tokens, citable);
  MeetFull(cache.full(), cache.shape().layout(id.layer), id, std::bind_front(&Gaze::Meet, &gaze));
  for (size_t begin = 0; cache.full().size() == 0 && begin < head.size(); begin += kKeysAtOnce) {
    const SlotRange slots{begin, std::min(head.size(), begin + kKeysAtOnce)};
    std::vector<uint32_t> sources = SlotsIn(slots);
    for (uint32_t& source : sources) source = static_cast<uint32_t>(head.source(source));
    gaze.Meet(head.Keys(slots), sources);
  }
  return gaze.Finish();
}

}  // namespace kvsift

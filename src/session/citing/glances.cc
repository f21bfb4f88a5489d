#include "session/citing/glances.h"

#include <cmath>

#include "cache/evicting/head_view.h"
#include "kernels/entries.h"

namespace kvsift {
namespace {

constexpr size_t kKeysAtOnce = 8 * kPageEntries;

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
      const float slope = rules_.slopes != nullptr ? rules_.slopes[index % shape_.group] : 0;
      size_t top = 0;
      for (size_t j = 0; j < line.size(); ++j) {
        float logit = line[j] * shape_.scale;
        if (rules_.soft_cap > 0) logit = rules_.soft_cap * std::tanh(logit / rules_.soft_cap);
        line[j] = logit = sources[j] > own ? kUnseen : logit - slope * static_cast<float>(own - sources[j]);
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
  static constexpr float kUnseen = -1e30F;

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

void MeetFull(const FullCache& full, const PageLayout& layout, HeadId head, Gaze& gaze) {
  Matrix keys(kKeysAtOnce, layout.key_size);
  std::vector<uint32_t> sources;
  size_t token = 0;
  full.ForEachPage(head, [&](std::byte* page) {
    for (size_t slot = 0; slot < kPageEntries && token < full.size(); ++slot) {
      ReadKey({layout, &page, kPageEntries}, slot, keys[sources.size()].data());
      sources.push_back(static_cast<uint32_t>(token++));
    }
    if (sources.size() < kKeysAtOnce && token < full.size()) return;
    gaze.Meet(keys, sources);
    sources.clear();
  });
}

}  // namespace

std::vector<Glance> GlancesOf(const TokenCache& cache, HeadId id, size_t tokens, const std::vector<bool>& citable) {
  const HeadView head(cache.heads(), id);
  Gaze gaze(head, tokens, citable);
  MeetFull(cache.full(), cache.shape().layout(id.layer), id, gaze);
  for (size_t begin = 0; cache.full().size() == 0 && begin < head.size(); begin += kKeysAtOnce) {
    const SlotRange slots{begin, std::min(head.size(), begin + kKeysAtOnce)};
    std::vector<uint32_t> sources = SlotsIn(slots);
    for (uint32_t& source : sources) source = static_cast<uint32_t>(head.source(source));
    gaze.Meet(head.Keys(slots), sources);
  }
  return gaze.Finish();
}

}  // namespace kvsift

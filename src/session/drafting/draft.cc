#include "session/drafting/draft.h"

#include <numeric>

namespace kvsift {

Draft::Draft(std::span<const Token> owed, const Terms& terms)
    : terms_(terms), owed_(owed.begin(), owed.end()), nodes_{{owed.back()}} {}

size_t Draft::Add(Node node) {
  node.chance *= nodes_[node.parent].chance;
  node.depth = nodes_[node.parent].depth + 1;
  nodes_.push_back(node);
  return nodes_.size() - 1;
}

size_t Draft::RankOf(size_t node) const {
  return std::ranges::count_if(nodes_, [&](const Node& other) { return other.chance >= nodes_[node].chance; });
}

double Draft::PriceBelow(size_t node) const {
  return terms_.rate * terms_.clock.Marginal(static_cast<double>(owed_.size() + RankOf(node) - 1));
}

std::vector<Token> Draft::TextTo(size_t node) const {
  std::vector<Token> text = owed_;
  text.resize(owed_.size() + nodes_[node].depth);
  for (; node > 0; node = nodes_[node].parent) text[owed_.size() + nodes_[node].depth - 1] = nodes_[node].token;
  return text;
}

void Draft::Choose(size_t least, bool reruns_after_rejection) {
  const PassClock& clock = terms_.clock;
  // No node is likelier than its parent, so each start of this order is a tree.
  std::vector<size_t> order(nodes_.size() - 1);
  std::iota(order.begin(), order.end(), 1);
  std::ranges::stable_sort(order, std::greater(), [&](size_t node) { return nodes_[node].chance; });
  std::vector<size_t> chosen = {0};
  size_t branches = 0;
  size_t best = 1;
  const auto owed = static_cast<double>(owed_.size());
  double gained = 0;
  double most_profit = -terms_.rate * clock.Seconds(owed);
  for (const size_t index : order) {
    const Node& node = nodes_[index];
    const bool is_branch =
        std::ranges::any_of(chosen, [&](size_t other) { return other > 0 && nodes_[other].parent == node.parent; });
    if (chosen.size() > terms_.tokens || node.depth > terms_.depth || std::ranges::count(chosen, node.parent) == 0 ||
        (is_branch && branches == terms_.branches))
      continue;
    const double again = reruns_after_rejection ? (1 - node.chance) * (owed + gained) : 0;
    gained += node.chance;
    const double profit = gained - terms_.rate * clock.Seconds(owed + static_cast<double>(chosen.size()) + again);
    chosen.push_back(index);
    branches += is_branch ? 1 : 0;
    if (profit > most_profit || chosen.size() <= least + 1)
      std::tie(best, most_profit) = std::pair(chosen.size(), profit);
  }
  tokens_.assign(owed_.begin(), owed_.end() - 1);
  Place(0, std::span(chosen).first(best).subspan(1));
}

void Draft::Place(size_t node, std::span<const size_t> chosen) {
  nodes_[node].place = parents_.size();
  parents_.push_back(static_cast<uint8_t>(nodes_[nodes_[node].parent].place.value_or(0)));
  tokens_.push_back(nodes_[node].token);
  for (const size_t child : chosen) {
    if (nodes_[child].parent == node) Place(child, chosen);
  }
}

}  // namespace kvsift

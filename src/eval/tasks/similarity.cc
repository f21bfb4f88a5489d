#include "eval/tasks/similarity.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>

namespace kvsift {
namespace {

void AddCommonSubsequence(const Words& a, const Words& b, std::set<std::wstring_view>& common) {
  std::vector<std::vector<uint32_t>> lengths(a.size() + 1, std::vector<uint32_t>(b.size() + 1));
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      lengths[i + 1][j + 1] = a[i] == b[j] ? lengths[i][j] + 1 : std::max(lengths[i][j + 1], lengths[i + 1][j]);
    }
  }
  for (size_t i = a.size(), j = b.size(); i > 0 && j > 0;) {
    if (a[i - 1] == b[j - 1]) {
      common.insert(a[--i]);
      --j;
    } else {
      --(lengths[i - 1][j] > lengths[i][j - 1] ? i : j);
    }
  }
}

double DistinctWords(const std::vector<Words>& sentences) {
  std::set<std::wstring_view> words;
  for (const Words& sentence : sentences) words.insert(sentence.begin(), sentence.end());
  return static_cast<double>(words.size());
}

struct Block {
  size_t in_a = 0;
  size_t in_b = 0;
  size_t length = 0;
};

/// The earliest of the longest runs that the two share. Popular letters can only lengthen a run found without them.
Block LongestBlock(std::wstring_view a, std::wstring_view b, const std::set<wchar_t>& popular) {
  Block best;
  std::vector<size_t> before(b.size() + 1);
  std::vector<size_t> runs(b.size() + 1);
  for (size_t i = 0; i < a.size(); ++i, before.swap(runs)) {
    const bool counts = !popular.contains(a[i]);
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t run = runs[j + 1] = counts && a[i] == b[j] ? before[j] + 1 : 0;
      if (run > best.length) best = {i + 1 - run, j + 1 - run, run};
    }
  }
  while (best.in_a > 0 && best.in_b > 0 && a[best.in_a - 1] == b[best.in_b - 1])
    best = {best.in_a - 1, best.in_b - 1, best.length + 1};
  while (best.in_a + best.length < a.size() && best.in_b + best.length < b.size() &&
         a[best.in_a + best.length] == b[best.in_b + best.length]) {
    ++best.length;
  }
  return best;
}

}  // namespace

double MultisetF1(Words answer, Words reference) {
  std::ranges::sort(answer);
  std::ranges::sort(reference);
  Words common;
  std::ranges::set_intersection(answer, reference, std::back_inserter(common));
  return common.empty()
             ? 0
             : 2 * static_cast<double>(common.size()) / static_cast<double>(answer.size() + reference.size());
}

double RougeL(const std::vector<Words>& answer, const std::vector<Words>& reference) {
  std::set<std::wstring_view> common;
  for (const Words& wanted : reference) {
    for (const Words& given : answer) AddCommonSubsequence(wanted, given, common);
  }
  return common.empty() ? 0
                        : 2 * static_cast<double>(common.size()) / (DistinctWords(answer) + DistinctWords(reference));
}

double MatchingRatio(std::wstring_view a, std::wstring_view b) {
  if (a == b) return 1;
  // In a text of 200 letters or more, difflib takes those that make up over 1% of it for noise.
  std::map<wchar_t, size_t> counts;
  std::set<wchar_t> popular;
  for (const wchar_t letter : b) {
    if (++counts[letter] > b.size() / 100 + 1 && b.size() >= 200) popular.insert(letter);
  }
  size_t matches = 0;
  for (std::vector<std::pair<std::wstring_view, std::wstring_view>> open = {{a, b}}; !open.empty();) {
    const auto [left, right] = open.back();
    open.pop_back();
    const Block block = LongestBlock(left, right, popular);
    if (block.length == 0) continue;
    matches += block.length;
    open.emplace_back(left.substr(0, block.in_a), right.substr(0, block.in_b));
    open.emplace_back(left.substr(block.in_a + block.length), right.substr(block.in_b + block.length));
  }
  return 2 * static_cast<double>(matches) / static_cast<double>(a.size() + b.size());
}

}  // namespace kvsift

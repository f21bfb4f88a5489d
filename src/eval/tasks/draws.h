#pragma once
#include <cstddef>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvsift {

/// Random choices that are the same on every machine, which the standard distributions are not.
class Draws {
 public:
  explicit Draws(std::string_view seed);

  size_t Below(size_t count) { return bits_() % count; }

  template <typename T>
  void Shuffle(std::vector<T>& items) {
    for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[Below(left)]);
  }

  // None of these gives the same text twice.
  std::string Number(size_t digits);
  std::string Letters(size_t count, char first);
  std::string Uuid();
  /// Such as "amber-falcon".
  std::string Compound();

 private:
  template <typename Maker>
  std::string Fresh(const Maker& make);
  std::string Spelt(size_t count, std::string_view alphabet);

  std::mt19937_64 bits_;
  std::set<std::string> given_;
};

}  // namespace kvsift

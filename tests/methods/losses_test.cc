#include "methods/losses.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <regex>

namespace kvsift {
namespace {

/// Each method in the manual's tables, and the least share removed at which it scored under half of the full cache.
std::map<std::string, double> FailuresInTheManual() {
  const std::regex by_ratio(R"(\| `(.*)` \| ([\d.]+) \(\S+\) \| ([\d.]+) \(\S+\) \|)");
  const std::regex by_limit(R"(\| `?([^`|]*)`? \| \d+% \| (\d+)% \| (\d+) \(.*)");
  const std::regex parameters(R"(\(\w+=[^()]*\))");
  std::map<std::string, double> failures;
  double full = 0;
  const auto note = [&](const std::string& method, double removed, double score) {
    if (method == "none" || method == "llama.cpp") full = score;
    if (method.starts_with("llama.cpp") || method == "exact" || method == "recall") return;
    // Parameters make no other method.
    double& least = failures.try_emplace(std::regex_replace(method, parameters, ""), 1).first->second;
    if (score < full / 2) least = std::min(least, removed);
  };
  std::ifstream manual("docs/quality.md");
  std::smatch row;
  for (std::string line; std::getline(manual, line);) {
    if (std::regex_match(line, row, by_limit)) note(row[1], std::stod(row[2]) / 100, std::stod(row[3]));
    if (!std::regex_match(line, row, by_ratio)) continue;
    note(row[1], 0.5, std::stod(row[2]));
    note(row[1], 0.75, std::stod(row[3]));
  }
  return failures;
}

TEST(Losses, AreWarnedOfWhereTheManualShowsThem) {
  const auto failures = FailuresInTheManual();
  EXPECT_GT(failures.size(), 40U);
  for (const auto& [method, removed] : failures) {
    EXPECT_EQ(LossWarning(method, {}, removed - 0.005), "") << method;
    EXPECT_EQ(LossWarning(method, {}, removed).empty(), removed == 1) << method;
  }
}

}  // namespace
}  // namespace kvsift

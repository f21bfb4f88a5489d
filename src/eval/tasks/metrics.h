#pragma once
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

enum class Metric : uint8_t {
  kAllFound,  // The share of the references that the answer contains, as in RULER.
  kAnyFound,
  kF1,  // This and the next four are LongBench's. Each takes the best reference.
  kRougeL,
  kClass,
  kNumber,
  kEditSimilarity,
  kCharacterF1,  // For text without spaces.
  kCharacterRougeL,
  kAgreement,   // ROUGE-L against the full cache's answer, where there is no reference.
  kChoice,      // The options that the answer names first, from A to D, are the reference's.
  kLastNumber,  // For a sum that is worked out in steps.
};

std::string_view MetricName(Metric metric);
std::optional<Metric> FindMetric(std::string_view name);
std::vector<std::string> MetricNames();

/// From 0 to 1. All texts are UTF-8. `classes` serves kClass.
double ScoreAnswer(Metric metric, std::string_view answer, std::span<const std::string> references,
                   std::span<const std::string> classes = {});

}  // namespace kvsift

#include "eval/quality/contenders.h"

#include <algorithm>
#include <iomanip>

#include "base/strings.h"
#include "methods/advice.h"
#include "methods/expression.h"
#include "session/planner.h"

namespace kvsift {
namespace {

std::string ExactBytes(size_t bytes) {
  constexpr size_t kMebibyte = size_t{1} << 20;
  return bytes % kMebibyte == 0 ? Cat(bytes / kMebibyte, "MiB") : Cat(bytes);
}

std::string SizeFlags(const Compression& compression) {
  std::vector<std::string> flags;
  if (compression.ratio) flags.push_back(Cat("--ratio ", std::setprecision(9), *compression.ratio));
  if (compression.budget) flags.push_back(Cat("--budget ", *compression.budget));
  if (compression.kv_memory) flags.push_back("--kv-memory " + ExactBytes(*compression.kv_memory));
  if (IsQuantized(compression.key_type)) flags.push_back(Cat("-ctk ", CacheTypeName(compression.key_type)));
  if (IsQuantized(compression.value_type)) flags.push_back(Cat("-ctv ", CacheTypeName(compression.value_type)));
  return Join(flags, " ");
}

bool TakesSize(const Method& method) {
  return method.schedule.takes_size && !method.schedule.own_ratio && !method.skim;
}

std::vector<Compression> ListSizes(const EvalOptions& options, const Compression& full) {
  std::vector<Compression> sizes;
  for (const double ratio : options.ratios) sizes.emplace_back(full).ratio = ratio;
  for (const size_t budget : options.budgets) sizes.emplace_back(full).budget = budget;
  for (const size_t bytes : options.kv_memories) sizes.emplace_back(full).kv_memory = bytes;
  for (const Compression& size : sizes) size.Validate();
  return sizes;
}

/// Quantising loses something too, so it is measured against a cache in f16.
std::vector<Compression> Uncut(const Compression& full) {
  Compression reference = full;
  if (IsQuantized(full.key_type) || IsQuantized(full.value_type))
    reference.key_type = reference.value_type = CacheType::kF16;
  if (reference == full) return {full};
  return {reference, full};
}

}  // namespace

std::vector<Compression> ListCompressions(const EvalOptions& options) {
  Compression full = options.compression;
  full.method = "none";
  full.ratio.reset();
  full.budget = full.kv_memory = std::nullopt;
  const std::vector<Compression> sizes = ListSizes(options, full);

  std::vector<Compression> all = Uncut(full);
  for (const std::string& text : options.methods.empty() ? std::vector{std::string(kDefaultMethod)} : options.methods) {
    for (const Expression& expression : ParseExpressions(text)) {
      Compression unsized = full;
      unsized.method = ToString(expression);
      const Method method = CheckedMethod(unsized);
      if (method.KeepsAllInMemory() && !method.skim) continue;
      for (Compression one : TakesSize(method) && !sizes.empty() ? sizes : std::vector{full}) {
        one.method = unsized.method;
        one.Validate();
        const auto is_alike = [&](const Compression& other) {
          return other.method == one.method && SizeFlags(other) == SizeFlags(one);
        };
        if (std::ranges::none_of(all, is_alike)) all.push_back(one);
      }
    }
  }
  return all;
}

std::vector<Contender> ListContenders(const Model& model, const EvalOptions& options) {
  std::vector<Contender> contenders;
  for (const Compression& compression : ListCompressions(options)) {
    Contender& contender = contenders.emplace_back(Contender{{compression.method, SizeFlags(compression)}, {}});
    if (compression.Skims()) {
      contender.skimming = compression;
    } else {
      contender.plan = MakePlan(model, compression);
    }
  }
  if (options.closed_book) contenders.push_back({{std::string(kNoDocument), ""}, contenders[0].plan});
  if (options.baselines && StockSession::CanQuantize(model)) {
    contenders.insert(contenders.begin() + 1, {{{"stock q8_0", ""}, std::nullopt, CacheType::kQ8},
                                               {{"stock q4_0", ""}, std::nullopt, CacheType::kQ4}});
  }
  return contenders;
}

}  // namespace kvsift

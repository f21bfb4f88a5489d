#include "stock_flags.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>
#include <set>

#include "kvsift/error.h"
#include "kvsift/system.h"

namespace kvsift::cli {
namespace {

using Words = std::vector<std::string>;

/// Why it is refused, or "".
std::string ObjectionTo(const std::string& name) {
  static const std::vector<std::pair<std::set<std::string>, std::string>> refused = {
      {{"--ssl-key-file", "--ssl-cert-file"}, "kvsift speaks plain HTTP. Put TLS in a proxy"},
      {{"--model-url", "--docker-repo", "--mmproj-url", "--shard"},
       "give the model with -m or -hf, and a projector with --mmproj"},
      {{"--models-dir", "--models-preset"}, "kvsift serves one model. Give it with -m or -hf"},
      {{"--rpc", "--mmproj-device", "--no-mmproj-offload", "--moe-cache-mib"},
       "kvsift would put the model elsewhere than it says. Use -ngl, -dev, -ot or --cpu-moe"},
      {{"--embeddings", "--reranking", "--pooling"}, "kvsift only generates text"},
      {{"--control-vector", "--control-vector-scaled", "--control-vector-layer-range", "--special",
        "--image-min-tokens", "--reasoning-budget-message", "--skip-chat-parsing"},
       "without it the answers would be others. Leave it out if that is fine"}};
  for (const auto& [names, reason] : refused) {
    if (names.contains(name)) return reason;
  }
  const bool is_preset = name != "--spec-default" && (name.ends_with("-default") || name.starts_with("--fim-"));
  return is_preset ? "name its model with -hf" : "";
}

/// llama.cpp may start threads here, which must leave these signals to the server's own.
std::vector<StockFlag> FlagsOfStock() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  std::vector<StockFlag> flags = LlamaServerFlags();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  // Earlier releases of llama-server had these for --load-mode.
  flags.push_back({{"--mlock"}, {}, 0, "LLAMA_ARG_MLOCK"});
  flags.push_back({{"--mmap"}, {"--no-mmap"}, 0, "LLAMA_ARG_MMAP"});
  return flags;
}

class Translation {
 public:
  Translation(const std::function<std::optional<OwnFlag>(const std::string&)>& own, Flags& flags)
      : own_(own), flags_(flags) {}

  void AddVariable(const StockFlag& flag) {
    constexpr std::string_view kStart = "LLAMA_ARG_";
    const auto reads_it = [&](const std::string& name) { return own_(name).value_or(OwnFlag()).reads_variable; };
    if (flag.variable.empty() || std::ranges::any_of(flag.names, reads_it)) return;
    const std::string negation =
        flag.variable.starts_with(kStart) ? std::string(flag.variable).insert(kStart.size(), "NO_") : "";
    if (!flag.negations.empty() && std::getenv(negation.c_str()) != nullptr) return Add(flag, true, {});
    const char* value = std::getenv(flag.variable.c_str());
    if (value == nullptr) return;
    if (flag.values > 0) return Add(flag, false, {value});
    const bool is_on = std::set<std::string>{"1", "on", "true", "enabled"}.contains(value);
    if (is_on || !flag.negations.empty()) Add(flag, !is_on, {});
  }

  void Add(const StockFlag& flag, bool is_negated, const Words& values) {
    const Words& names = is_negated ? flag.negations : flag.names;
    const std::string& name = names.back();
    if (const auto own = std::ranges::find_if(names, [&](const std::string& one) { return own_(one).has_value(); });
        own != names.end()) {
      arguments.push_back(*own);
      arguments.insert(arguments.end(), values.begin(), values.end());
    } else if (flag.is_for_model) {
      flags_.model.llama_flags.emplace_back(name, values.empty() ? "" : values[0]);
    } else if (name == "--mlock" || name == "--no-mmap") {
      (name == "--mlock" ? locks_ : copies_) = true;
      flags_.model.llama_flags.emplace_back("--load-mode", !locks_ ? "none" : copies_ ? "mlock" : "mmap+mlock");
    } else if (const std::string objection = ObjectionTo(name); !objection.empty()) {
      throw InputError(name + " is not supported: " + objection + '.');
    } else if (std::ranges::count(flags_.ignored, name) == 0) {
      flags_.ignored.push_back(name);
    }
  }

  Words arguments;

 private:
  const std::function<std::optional<OwnFlag>(const std::string&)>& own_;
  Flags& flags_;
  bool locks_ = false;
  bool copies_ = false;
};

}  // namespace

Words TranslateStockFlags(const Words& arguments, const std::function<std::optional<OwnFlag>(const std::string&)>& own,
                          Flags& flags) {
  const std::vector<StockFlag> stock = FlagsOfStock();
  Translation translation(own, flags);
  // They come first, so that the command line has the last word.
  for (const StockFlag& flag : stock) translation.AddVariable(flag);
  for (auto next = arguments.begin(); next != arguments.end();) {
    std::string name = *next++;
    if (name.starts_with("--")) std::replace(name.begin(), std::ranges::find(name, '='), '_', '-');
    const auto negates = [&](const StockFlag& flag) { return std::ranges::count(flag.negations, name) > 0; };
    const auto flag = std::ranges::find_if(
        stock, [&](const StockFlag& one) { return std::ranges::count(one.names, name) > 0 || negates(one); });
    if (const std::optional<OwnFlag> known = own(name); known || flag == stock.end()) {
      translation.arguments.push_back(name);
      if (known && known->takes_value && next != arguments.end()) translation.arguments.push_back(*next++);
      continue;
    }
    // It once took no value.
    const bool is_bare = flag->names.back() == "--flash-attn" && (next == arguments.end() || next->starts_with('-'));
    const auto count = static_cast<ptrdiff_t>(is_bare ? 0 : flag->values);
    if (arguments.end() - next < count) throw InputError(name + " needs a value (see --help)");
    translation.Add(*flag, negates(*flag), {next, next + count});
    next += count;
  }
  return translation.arguments;
}

}  // namespace kvsift::cli

#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include "commands.h"
#include "common/json_forms.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

/// A key that was meant and is blank must not leave the server open.
void AddKeys(const std::string& list, char separator, const char* flag, std::vector<std::string>& keys) {
  const size_t before = keys.size();
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, separator);) {
    const size_t begin = item.find_first_not_of(" \t");
    const bool is_comment = separator == '\n' && begin != std::string::npos && item[begin] == '#';
    if (begin != std::string::npos && !is_comment)
      keys.push_back(item.substr(begin, item.find_last_not_of(" \t") + 1 - begin));
  }
  if (keys.size() == before) throw InputError(std::string(flag) + " gives no key.");
}

std::function<void(const std::string&)> LogOf(const Flags& flags) {
  if (!flags.logs) return [](const std::string& /*line*/) {};
  if (flags.log_file.empty()) return Note;
  const auto file = std::make_shared<std::ofstream>(flags.log_file, std::ios::app);
  if (!*file) throw InputError("cannot write the --log-file.");
  return [file, mutex = std::make_shared<std::mutex>()](const std::string& line) {
    const std::scoped_lock lock(*mutex);
    *file << line << '\n' << std::flush;
    Note(line);
  };
}

void NameModel(const Flags& flags, server::ServerOptions& options) {
  if (!options.alias.empty()) AddKeys(options.alias, ',', "--alias", options.other_aliases);
  std::ranges::sort(options.other_aliases);
  options.alias = options.other_aliases.empty() ? flags.hub.repository : options.other_aliases[0];
  if (options.alias.empty()) options.alias = std::filesystem::path(flags.model_path).filename();
}

}  // namespace

int Serve(const Flags& flags) {
  server::ServerOptions options = flags.server;
  for (const std::string& list : flags.api_keys) AddKeys(list, ',', "--api-key", options.api_keys);
  if (!flags.file.empty()) AddKeys(ReadTextFile(flags.file), '\n', "--api-key-file", options.api_keys);
  options.model_path = flags.model_path;
  NameModel(flags, options);
  options.sampling = flags.sampling;
  if (!flags.sequence_breakers.empty()) options.sampling.dry_sequence_breakers = flags.sequence_breakers;
  std::erase(options.sampling.dry_sequence_breakers, "none");
  const auto log = LogOf(flags);
  ServiceOptions& service = options.service;
  service.chat_template = flags.prompt.chat_template;
  service.jinja = flags.prompt.jinja;
  service.template_arguments = flags.prompt.template_arguments;
  options.splits_reasoning = flags.prompt.splits_reasoning;
  options.reasoning_budget = flags.prompt.reasoning_budget;
  service.on_warning = [log](const std::string& message) { log("warning: " + message); };
  service.compression = ConversationCompression(flags);
  service.memory = flags.kv_memory;
  ModelOptions model = flags.model;
  if (options.batch != server::ServerOptions().batch)
    model.micro_batch = std::min<size_t>(model.micro_batch > 0 ? model.micro_batch : 512, options.batch);
  std::string ignored;
  for (const std::string& name : flags.ignored) ignored += (ignored.empty() ? "" : ", ") + name;
  if (!ignored.empty()) log("note: these flags of llama-server mean nothing here, and are ignored: " + ignored);
  server::Serve(options, model, log);
  return 0;
}

}  // namespace kvsift::cli

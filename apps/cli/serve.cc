#include <filesystem>
#include <sstream>

#include "commands.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

/// A key that was meant and is blank must not leave the server open.
void AddKeys(const std::string& list, char separator, const char* flag, std::vector<std::string>& keys) {
  const size_t before = keys.size();
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, separator);) {
    const size_t begin = item.find_first_not_of(" \t");
    if (begin != std::string::npos) keys.push_back(item.substr(begin, item.find_last_not_of(" \t") + 1 - begin));
  }
  if (keys.size() == before) throw InputError(std::string(flag) + " gives no key.");
}

}  // namespace

int Serve(const Flags& flags) {
  server::ServerOptions options = flags.server;
  for (const std::string& list : flags.api_keys) AddKeys(list, ',', "--api-key", options.api_keys);
  if (!flags.file.empty()) AddKeys(ReadTextFile(flags.file), '\n', "--api-key-file", options.api_keys);
  options.model_path = flags.model_path;
  if (options.alias.empty()) options.alias = flags.hub.repository;
  if (options.alias.empty()) options.alias = std::filesystem::path(flags.model_path).filename();
  options.sampling = flags.sampling;
  ServiceOptions& service = options.service;
  service.chat_template = flags.prompt.chat_template;
  service.jinja = flags.prompt.jinja;
  service.template_arguments = flags.prompt.template_arguments;
  options.splits_reasoning = flags.splits_reasoning;
  options.reasoning_budget = flags.reasoning_budget;
  service.on_warning = [](const std::string& message) { Note("warning: " + message); };
  Compression& compression = service.compression = flags.compression;
  compression.endless = compression.budget.has_value();
  // With no other size, a conversation is cut only when it would not fit in the limit alone.
  if (flags.kv_memory && !compression.ratio && !compression.budget) compression.kv_memory = flags.kv_memory;
  if (flags.kv_memory) service.memory = flags.kv_memory;
  server::Serve(options, flags.model, Note);
  return 0;
}

}  // namespace kvsift::cli

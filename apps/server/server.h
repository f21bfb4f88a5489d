#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kvsift/service.h"

namespace kvsift::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;  // 0 takes any that is free.
  std::string model_path;
  std::string alias;
  std::vector<std::string> api_keys;
  std::string slot_folder;
  std::string encoding;     // Of uploads that are neither UTF-8 nor marked.
  std::string start_cache;  // Every chat goes on from it.
  bool lists_slots = true;
  bool speculates = false;  // Whether a flag has asked for a drafter, as /slots reports.
  size_t body_bytes = size_t{16} << 20;
  std::optional<size_t> request_bytes;  // Unset: 64 of the largest bodies, and at least 1 GiB.
  size_t drain_seconds = 30;
  Sampling sampling;  // For what a request leaves out. Its `max_tokens` is also the most that one may ask for.
  std::optional<size_t> keep;
  bool splits_reasoning = true;
  std::optional<size_t> reasoning_budget;
  bool is_strict = false;
  std::vector<std::string> origins;  // Beside its own. None: any page may use all but the private routes.
  std::vector<std::string> other_aliases;
  std::vector<std::string> tags;
  std::string prefix;  // Of every path.
  bool has_page = true;
  bool is_verbose = false;
  size_t client_seconds = 30;
  int64_t ping_seconds = 15;
  std::vector<std::string> stop_strings;
  bool reuses_cache = true;
  size_t least_moved_run = 0;
  bool continues_replies = true;
  bool applies_adapters = true;
  size_t batch = 2048;
  bool puts_suffix_first = false;
  ServiceOptions service;
};

/// Listens, loads the model, and answers until SIGTERM or SIGINT. `log` gets a line for each event.
void Serve(const ServerOptions& options, const ModelOptions& model_options,
           const std::function<void(const std::string&)>& log);

}  // namespace kvsift::server

#pragma once
#include <cstddef>
#include <string>
#include <vector>

#include "kvsift/bench.h"
#include "kvsift/calibrate.h"
#include "kvsift/check.h"
#include "kvsift/document.h"
#include "kvsift/eval.h"
#include "kvsift/hub.h"
#include "kvsift/tune.h"
#include "server/server.h"

namespace kvsift::cli {

/// Everything that the command line can say. Each command reads the fields that it has flags for.
struct Flags {
  std::vector<std::string> words;  // All of it, as it was given.
  std::string model_path;
  HubModel hub;
  ModelOptions model;
  Compression compression;
  Sampling sampling;
  PromptOptions prompt;
  CheckOptions check;
  BenchOptions bench;
  CalibrationOptions calibration;
  EvalOptions eval;
  TuneOptions tune;
  server::ServerOptions server;
  std::vector<std::string> api_keys;
  std::string draft_repository;
  std::vector<std::string> draft_types;
  std::vector<std::string> ignored;  // Flags of llama-server.
  std::string log_file;
  bool logs = true;
  bool fetches_projector = true;
  bool shifts_context = false;
  std::string thinking;  // on, off or auto.
  std::string reasoning_effort;
  std::optional<bool> keeps_reasoning;
  std::vector<std::string> sequence_breakers;
  std::optional<size_t> kv_memory;  // For a chat, or all of a server's sessions.
  std::string file;
  std::vector<std::string> documents;
  FileFilter filter;
  std::string encoding;
  Shelf shelf;
  bool uses_shelf = true;
  bool cites = false;
  std::string cache;
  std::string output;
  std::string text;
  std::vector<std::string> questions;
  std::vector<std::string> images;
  bool json = false;
  bool markdown = false;
};

// Each returns the exit code.
int Ask(const Flags& flags);
int Cache(const Flags& flags);
int Chat(const Flags& flags);
int Compress(const Flags& flags);
int Inspect(const Flags& flags);
int Serve(const Flags& flags);
int Run(const Flags& flags);
int Trace(const Flags& flags);
int Methods(const Flags& flags);
int Check(const Flags& flags);
int Bench(const Flags& flags);
int Eval(const Flags& flags);
int Tune(const Flags& flags);
int Calibrate(const Flags& flags);

/// Parses the arguments and runs the command that they name. Throws InputError for bad usage.
int Dispatch(int argc, char** argv);

}  // namespace kvsift::cli

#include "server/server.h"

#include <csignal>
#include <filesystem>

#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "server/listener.h"

namespace kvsift::server {

void Serve(const ServerOptions& options, const ModelOptions& model_options,
           const std::function<void(const std::string&)>& log) {
  options.service.Validate();
  RequireEncoding(options.encoding);
  if (std::error_code fault;
      !options.slot_folder.empty() && !std::filesystem::is_directory(options.slot_folder, fault)) {
    throw InputError("--slot-save-path must be a folder that exists.");
  }
  // Before any thread starts, so that this one alone gets them.
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);

  Listener listener(options, log);
  const Model model(options.model_path, model_options);
  if (const std::string path = apps::DescribePath(model.info(), model_options); !path.empty()) log(path);
  Service service(model, options.service);
  Leniency leniency(options.is_strict, log);
  Adapters adapters(model_options.adapters);
  if (!options.applies_adapters) adapters.SetScales(std::vector<float>(model_options.adapters.size()));
  Converter converter;
  const Backend backend{
      options,  model,    service,  options.start_cache.empty() ? nullptr : service.Open(options.start_cache),
      leniency, adapters, converter};
  listener.Open(backend);
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  log("listening on http://" + (is_ipv6 ? '[' + options.host + ']' : options.host) + ':' +
      std::to_string(listener.port()) + ", with " + FormatBytes(service.stats().memory_limit) + " for caches" +
      (options.service.store.empty() ? ", none of which outlives the server without --cache-dir" : ""));
  if (service.PrintsDate())
    log("note: the chat template prints today's date, so each chat is read again on a new day.");
  if (options.least_moved_run > 0 && !service.CanMoveEntries())
    log("note: --cache-reuse has no effect with this model or method.");
  const bool is_local = options.host.starts_with("127.") || options.host == "localhost" || options.host == "::1";
  if (!is_local && options.api_keys.empty())
    log("warning: anyone who can reach this address may use it. Set --api-key.");

  int signal = 0;
  sigwait(&endings, &signal);
  // A second signal ends the process at once.
  pthread_sigmask(SIG_UNBLOCK, &endings, nullptr);
  log("finishing the requests under way");
  listener.Refuse();
  service.Close(std::chrono::seconds(options.drain_seconds));
  listener.Stop();
  if (const size_t lost = service.stats().lost_sessions; lost > 0)
    throw Error("conversations were lost, since they could be saved nowhere: " + std::to_string(lost) + ".");
}

}  // namespace kvsift::server

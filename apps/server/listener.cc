// The only file that includes cpp-httplib, which is slow to compile.
#include "server/listener.h"

// Its default of 5 would make a burst of clients wait for their second try.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>
#include <openssl/crypto.h>

#include <atomic>
#include <ctime>
#include <thread>

#include "kvsift/bytes.h"
#include "kvsift/cancel.h"
#include "kvsift/error.h"
#include "server/connection_threads.h"
#include "server/origins.h"

namespace kvsift::server {
namespace {

using httplib::ContentReader;
using HttpRequest = httplib::Request;
using HttpResponse = httplib::Response;
using Handled = httplib::Server::HandlerResponse;

/// A request holds a thread while it waits. These are for the other routes, for idle connections, and to say 503.
constexpr size_t kSpareThreads = 64;
constexpr std::chrono::seconds kLastWords(5);

/// Of the request that this thread has answered, until the library has it logged.
thread_local std::shared_ptr<const RequestLog> answered;

/// The page takes nothing from elsewhere, and nothing that the server sends can run a script of its own.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors "
    "'none'";

void Send(const HttpRequest& request, HttpResponse& response, Answer answer) {
  if (answer.status >= 400 && request.path.find("/v1/messages") != std::string::npos)
    answer = AsMessagesError(std::move(answer));
  response.status = answer.status;
  response.set_content(answer.body, answer.type);
  if (answer.status == 503) response.set_header("Retry-After", "1");
}

bool IsSameSecret(const std::string& one, const std::string& other) {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

std::string KeyOf(const HttpRequest& request) {
  constexpr std::string_view kBearer = "bearer ";
  const std::string given = request.get_header_value("Authorization");
  if (given.empty()) return request.get_header_value("X-Api-Key");
  return strncasecmp(given.c_str(), kBearer.data(), kBearer.size()) == 0 ? given.substr(kBearer.size()) : given;
}

class FreshThreads final : public httplib::TaskQueue {
 public:
  explicit FreshThreads(size_t most) : threads_(most) {}

  bool enqueue(std::function<void()> connection) override { return threads_.Serve(std::move(connection)); }
  void shutdown() override { threads_.AwaitAll(); }

 private:
  ConnectionThreads threads_;
};

size_t RequestBytes(const ServerOptions& options) {
  constexpr size_t kLargestBodies = 64;
  return options.request_bytes.value_or(kLargestBodies * std::max(options.body_bytes, ServerOptions().body_bytes));
}

}  // namespace

class Listener::Parts {
 public:
  Parts(const ServerOptions& options, std::function<void(const std::string&)> log)
      : options_(options),
        log_(std::move(log)),
        memory_(RequestBytes(options), std::chrono::seconds(options.client_seconds)) {
    const size_t threads = options.service.slots + options.service.queue + kSpareThreads;
    http_.new_task_queue = [threads] { return new FreshThreads(threads); };
    // The library's own option would let a second server share the port unnoticed.
    http_.set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    http_.set_tcp_nodelay(true);
    http_.set_read_timeout(std::chrono::seconds(options.client_seconds));
    http_.set_write_timeout(std::chrono::seconds(options.client_seconds));
    http_.set_payload_max_length(options.body_bytes);
    http_.set_default_headers({{"Server", "kvsift"},
                               {"Process-Start-Time-Unix", std::to_string(std::time(nullptr))},
                               {"X-Content-Type-Options", "nosniff"},
                               {"Content-Security-Policy", kContentPolicy}});
    http_.set_logger([this](const HttpRequest& request, const HttpResponse& response) { Log(request, response); });
    http_.set_pre_routing_handler([this](const auto& request, auto& response) { return Admit(request, response); });
    http_.set_error_handler([this](const HttpRequest& request, HttpResponse& response) { Explain(request, response); });
    for (const Route& route : Routes()) Add(route);

    port = options.port;
    if (port == 0) port = http_.bind_to_any_port(options.host);
    if (options.port == 0 ? port < 0 : !http_.bind_to_port(options.host, port)) {
      throw Error("cannot listen on " + options.host + ':' + std::to_string(options.port) +
                  ": the port is taken, or the address is not this machine's. Choose another with --host and --port.");
    }
    thread_ = std::thread([this] { http_.listen_after_bind(); });
    http_.wait_until_ready();
  }

  void Stop() {
    if (!thread_.joinable()) return;
    is_stopping_ = true;
    const auto end = std::chrono::steady_clock::now() + kLastWords;
    while (answering_.use_count() > 1 && std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    http_.stop();
    thread_.join();
  }

  int port = 0;
  std::atomic<const Backend*> backend = nullptr;
  std::atomic<bool> is_closing = false;

 private:
  /// Runs before the body is read.
  Handled Admit(const HttpRequest& request, HttpResponse& response) const {
    const auto is_asked = [&](const Route& route) { return request.path == options_.prefix + route.path; };
    const bool opens_page = request.path == options_.prefix + '/';
    const Visitor visitor{request.get_header_value("Origin"), request.get_header_value("Host"),
                          !opens_page && request.get_header_value("Sec-Fetch-Site") == "cross-site"};
    const std::string refusal = RefusalOf(options_, visitor);
    if (!refusal.empty()) {
      Send(request, response, ErrorAnswer(403, refusal));
      return Handled::Handled;
    }
    if (request.has_header("Origin"))
      response.set_header("Access-Control-Allow-Origin", request.get_header_value("Origin"));
    if (request.method == "OPTIONS") {
      response.set_header("Access-Control-Allow-Methods", "GET, POST, DELETE, OPTIONS");
      response.set_header("Access-Control-Allow-Headers", "*, Authorization");
      return Handled::Handled;
    }
    const auto is_open = [&](const Route& route) { return !route.needs_key && is_asked(route); };
    const auto is_given = [key = KeyOf(request)](const std::string& known) { return IsSameSecret(known, key); };
    if (!options_.api_keys.empty() && std::ranges::none_of(Routes(), is_open) &&
        std::ranges::count_if(options_.api_keys, is_given) == 0) {
      Send(request, response, ErrorAnswer(401, "Invalid API Key"));
    } else if (backend == nullptr || is_closing) {
      Send(request, response, ErrorAnswer(503, is_closing ? "the server is shutting down." : "Loading model"));
    } else {
      return Handled::Unhandled;
    }
    return Handled::Handled;
  }

  /// Gives a body to the errors that the library finds.
  void Explain(const HttpRequest& request, HttpResponse& response) const {
    if (!response.body.empty()) return;
    std::string message = response.status == 404 ? "File Not Found" : httplib::status_message(response.status);
    if (response.status == 413)
      message = "the body is larger than --max-body, " + FormatBytes(options_.body_bytes) + ".";
    Send(request, response, ErrorAnswer(response.status, message));
  }

  /// The query is left out, since it may name a user's file.
  static std::string Heading(const HttpRequest& request, int status) {
    constexpr size_t kLongestPath = 200;
    return request.remote_addr + ' ' + apps::Dump(request.method + ' ' + request.path.substr(0, kLongestPath)) + ' ' +
           std::to_string(status);
  }

  /// The library calls it before it sends anything, so a stream logs itself.
  void Log(const HttpRequest& request, const HttpResponse& response) const {
    const std::shared_ptr<const RequestLog> own = std::exchange(answered, nullptr);
    const bool is_refusal = response.status >= 400;
    // Monitors ask for these all the time.
    const bool is_routine = request.path.ends_with("/health") || request.path.ends_with("/metrics");
    if ((is_routine && !options_.is_verbose) || response.has_header("Transfer-Encoding")) return;
    const Json error = is_refusal ? Json::parse(response.body, nullptr, false) : Json();
    const std::string cause =
        error.is_object() ? ' ' + apps::Dump(error.value(Json::json_pointer("/error/message"), "")) : "";
    log_(Heading(request, response.status) + cause + (own ? own->Words(options_.is_verbose) : ""));
  }

  void Add(const Route& route) {
    if (std::string_view(route.method) == "GET") {
      http_.Get(options_.prefix + route.path, [this, &route](const HttpRequest& request, HttpResponse& response) {
        Run(route, request, "", std::make_shared<RequestMemory::Lease>(memory_), response);
      });
      return;
    }
    // With a reader of our own, since the library would take curl's default content type for a form.
    http_.Post(options_.prefix + route.path, [this, &route](const HttpRequest& request, HttpResponse& response,
                                                            const ContentReader& read) {
      if (request.is_multipart_form_data())
        return Send(request, response,
                    ErrorAnswer(400, route.answer == ConvertDocument ? "the body must be the file itself, not a form."
                                                                     : "the body must be JSON, not a form."));
      Receive(route, request, read, response);
    });
  }

  void Receive(const Route& route, const HttpRequest& request, const ContentReader& read, HttpResponse& response) {
    const auto lease = std::make_shared<RequestMemory::Lease>(memory_);
    std::string body;
    size_t received = 0;
    std::optional<Answer> refusal;
    const auto append = [&](const char* data, size_t size) {
      received += size;
      if (received > options_.body_bytes || is_stopping_) return false;
      try {
        // The rest of one that is refused is read and dropped, or its client could not read why.
        if (!refusal) lease->HoldBody(body.append(data, size).size());
      } catch (const std::exception&) {
        refusal = AnswerForException();
        std::string().swap(body);
        lease->HoldBody(0);
      }
      return true;
    };
    const bool has_body = request.has_header("Content-Length") || request.has_header("Transfer-Encoding");
    if (has_body && !read(append)) {
      response.status = response.status == 413 || received > options_.body_bytes ? 413 : 400;
    } else if (refusal) {
      Send(request, response, *refusal);
    } else {
      Run(route, request, std::move(body), lease, response);
    }
  }

  void Run(const Route& route, const HttpRequest& request, std::string body,
           const std::shared_ptr<RequestMemory::Lease>& lease, HttpResponse& response) const {
    const std::shared_ptr<const int> under_way = answering_;
    Call call{std::move(body),
              {request.path_params.begin(), request.path_params.end()},
              options_.api_keys.empty() ? "" : KeyOf(request),
              [&] { return is_stopping_ || request.is_connection_closed(); },
              lease};
    call.parameters.insert(request.params.begin(), request.params.end());
    answered = call.log;
    Answer answer;
    try {
      const CancelScope scope(call.has_hung_up);
      answer = route.answer(*backend, call);
    } catch (const std::exception&) {
      answer = AnswerForException();
    }
    if (!answer.stream) return Send(request, response, answer);
    response.set_header("Cache-Control", "no-cache");
    response.set_chunked_content_provider(
        answer.type,
        [under_way, lease, stream = std::move(answer.stream)](size_t /*offset*/, httplib::DataSink& sink) {
          stream([&](std::string_view data) {
            return sink.is_writable() && (data.empty() || sink.write(data.data(), data.size()));
          });
          sink.done();
          return true;
        },
        [this, heading = Heading(request, answer.status), own = call.log](bool /*is_whole*/) {
          log_(heading + own->Words(options_.is_verbose));
        });
  }

  const ServerOptions& options_;
  std::function<void(const std::string&)> log_;
  RequestMemory memory_;
  std::atomic<bool> is_stopping_ = false;
  httplib::Server http_;
  std::thread thread_;
  const std::shared_ptr<const int> answering_ = std::make_shared<int>();  // Each answer under way holds a copy.
};

Listener::Listener(const ServerOptions& options, std::function<void(const std::string&)> log)
    : parts_(std::make_unique<Parts>(options, std::move(log))) {}

Listener::~Listener() { parts_->Stop(); }

int Listener::port() const { return parts_->port; }

void Listener::Open(const Backend& backend) { parts_->backend = &backend; }

void Listener::Refuse() { parts_->is_closing = true; }

void Listener::Stop() { parts_->Stop(); }

}  // namespace kvsift::server

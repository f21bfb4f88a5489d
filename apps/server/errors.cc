#include "kvsift/error.h"
#include "server/api.h"

namespace kvsift::server {
namespace {

Json ErrorOf(int status, const std::string& message) {
  const std::map<int, const char*> types = {{401, "authentication_error"}, {403, "permission_error"},
                                            {404, "not_found_error"},      {500, "server_error"},
                                            {501, "not_supported_error"},  {503, "unavailable_error"}};
  return {{"code", status},
          {"message", message},
          {"type", types.contains(status) ? types.at(status) : "invalid_request_error"}};
}

}  // namespace

Answer ErrorAnswer(int status, const std::string& message) {
  return {apps::Dump({{"error", ErrorOf(status, message)}}), status};
}

Answer AnswerForException() {
  try {
    throw;
  } catch (const ContextOverflow& overflow) {
    Json error = ErrorOf(400, overflow.what());
    error.update(
        {{"type", "exceed_context_size_error"}, {"n_prompt_tokens", overflow.tokens}, {"n_ctx", overflow.context}});
    return {apps::Dump({{"error", error}}), 400};
  } catch (const InputError& error) {
    return ErrorAnswer(400, error.what());
  } catch (const Unavailable& error) {
    return ErrorAnswer(503, error.what());
  } catch (const Cancelled&) {
    return ErrorAnswer(503, "the client has gone, or the server is shutting down.");
  } catch (const std::bad_alloc&) {
    return ErrorAnswer(503, "the server is out of memory. Lower --kv-memory or --request-memory.");
  } catch (const MemoryError& error) {
    return ErrorAnswer(503, error.what());
  } catch (const std::exception& error) {
    return ErrorAnswer(500, error.what());
  }
}

}  // namespace kvsift::server

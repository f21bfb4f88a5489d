#include <algorithm>

#include "fuzz/targets.h"
#include "server/api.h"
#include "support/models.h"

namespace kvsift::fuzz {

void ServerRequest(std::string_view input) {
  using namespace server;
  static const ServerOptions options{.sampling = {.max_tokens = 3}, .service = {.memory = 8 << 20, .slots = 2}};
  static const Model model(kBabblerPath, {.threads = 1, .context = 1024});
  static Service service(model, options.service);
  static Leniency leniency(false, [](const std::string& /*line*/) {});
  static Adapters adapters({});
  static Converter converter;
  static RequestMemory memory(size_t{1} << 30, std::chrono::seconds(1));

  const std::string_view path = FirstLine(input);
  const auto route = std::ranges::find_if(
      Routes(), [&](const Route& one) { return one.path == path && std::string_view(one.method) == "POST"; });
  if (route == Routes().end()) return;
  const Call call{std::string(input), {}, "", [] { return false; }, std::make_shared<RequestMemory::Lease>(memory)};
  const Answer answer = route->answer({options, model, service, nullptr, leniency, adapters, converter}, call);
  std::string streamed;
  if (answer.stream) answer.stream([&](std::string_view part) { return (streamed += part).size() < SIZE_MAX; });
  Require(streamed.find(R"("code":500,)") == std::string::npos, streamed);
  Require(answer.stream || Json::accept(answer.body), answer.body);
}

}  // namespace kvsift::fuzz

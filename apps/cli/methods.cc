#include "kvsift/methods.h"

#include "report.h"
#include "terminal.h"

namespace kvsift::cli {
namespace {

Json MethodJson(const MethodInfo& method) {
  Json parameters = Json::array();
  for (const ParameterInfo& parameter : method.parameters) {
    parameters.push_back({{"name", parameter.name},
                          {"summary", parameter.summary},
                          {"accepts", parameter.accepts},
                          {"default", parameter.default_value},
                          {"kvpress_default", parameter.kvpress_value}});
  }
  return {{"name", method.name}, {"summary", method.summary}, {"arxiv", method.arxiv}, {"parameters", parameters}};
}

std::string MethodText(const MethodInfo& method) {
  std::string text = method.name + ": " + method.summary + (method.arxiv.empty() ? "" : " arXiv:" + method.arxiv) + "\n";
  for (const ParameterInfo& parameter : method.parameters) {
    std::string usage = "  " + parameter.name + (parameter.default_value.empty() ? "" : "=" + parameter.default_value);
    usage.resize(std::max<size_t>(usage.size() + 2, 32), ' ');
    text += usage + parameter.summary + "\n";
  }
  return text + "\n";
}

}  // namespace

int Methods(const Flags& flags) {
  Json methods = Json::array();
  std::string text;
  for (const MethodInfo& method : ListMethods()) {
    methods.push_back(MethodJson(method));
    text += MethodText(method);
  }
  flags.json ? PrintJson({{"methods", methods}})
             : Print(text + "Example: --method 'adakv(snapkv(window_size=32))' --ratio 0.75\n");
  return 0;
}

}  // namespace kvsift::cli

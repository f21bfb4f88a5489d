#include "methods/registry.h"

namespace kvsift {
namespace {

Method Make(Arguments& arguments) {
  Method method = arguments.Inner("base_press");
  if (method.gate || method.schedule.question_tokens > 0) {
    arguments.Fail("it needs a method that scores each entry without a question, as in decoding(knorm).");
  }
  Schedule& schedule = method.schedule;
  schedule.decode = DecodeRule::kPeriodic;
  schedule.period = arguments.Count({"compression_interval", "Decode steps between cuts; a question is one.", 512}, 1);
  schedule.target = arguments.Count({"target_size", "Entries per head after each cut.", 2048}, 1);
  schedule.default_ratio = 0;
  schedule.waits_for_decode = true;
  return method;
}

}  // namespace

MethodSpec DecodingSpec() {
  return {"decoding", "Leaves the prompt whole, and cuts with another method at intervals while decoding.", "", Make};
}

}  // namespace kvsift

#include "methods/registry.h"

namespace kvsift {
namespace {

Method AtIntervals(Arguments& arguments) {
  Method method = arguments.Inner("base_press");
  if (method.HasOwnRule() || method.decode_stage || method.NarrowsKeys() || method.restoration ||
      method.schedule.question_tokens > 0) {
    arguments.Fail("it needs a method that scores each entry without a question, as in decoding(knorm).");
  }
  Schedule& schedule = method.schedule;
  schedule.decode = DecodeRule::kPeriodic;
  schedule.period = arguments.Count({"compression_interval", "Decode steps between cuts; a question is one.", 512}, 1);
  schedule.target_ratio.reset();
  schedule.default_ratio = 0;
  schedule.waits_for_decode = true;
  return method;
}

Method MakeByRatio(Arguments& arguments) {
  Method method = AtIntervals(arguments);
  method.schedule.target_ratio = arguments.Number(
      {"target_compression_ratio", "The fraction of all tokens seen that each cut leaves out.", 0.5}, 0, kHighestRatio);
  return method;
}

Method MakeBothPhases(Arguments& arguments) {
  Method method = arguments.OptionalInner("prefilling_press", "The method for the prompt.");
  Method later = arguments.OptionalInner("decoding_press", "The one for afterwards, such as decoding(knorm).");
  if (later.scorer && (later.schedule.decode != DecodeRule::kPeriodic || later.decode_stage)) {
    arguments.Fail("its second argument must be a decoding method, as in prefilldecoding(snapkv, decoding(knorm)).");
  }
  if (!method.scorer || !later.scorer) return method.scorer ? method : later;
  if (method.schedule.waits_for_decode || method.schedule.question_tokens > 0 || method.decode_stage ||
      method.positions != later.positions || !method.needs.Add(later.needs)) {
    arguments.Fail(
        "these two cannot share a cache. The first must work on the prompt alone, and both or neither re-rotate keys.");
  }
  Schedule& schedule = method.schedule;
  schedule.decode = DecodeRule::kPeriodic;
  method.decode_stage = std::make_shared<Method>(std::move(later));
  return method;
}

}  // namespace

Method MakeDecoding(Arguments& arguments) {
  Method method = AtIntervals(arguments);
  method.schedule.target = arguments.Count({"target_size", "Entries per head after each cut.", 2048}, 1);
  return method;
}

MethodSpec DecodingSpec() {
  return {"Decoding", "Leaves the prompt whole, and cuts with another method at intervals while decoding.", "",
          MakeDecoding};
}

MethodSpec CompressionRatioDecodingSpec() {
  return {"CompressionRatioDecoding", "As decoding, to a share of the tokens seen.", "", MakeByRatio};
}

MethodSpec PrefillDecodingSpec() {
  return {"PrefillDecoding", "One method for the prompt, and another while decoding.", "", MakeBothPhases};
}

}  // namespace kvsift

#include "session/planner.h"

#include <array>
#include <ranges>

#include "base/digest.h"
#include "base/strings.h"
#include "cache/device/device.h"
#include "kvsift/bytes.h"
#include "methods/advice.h"
#include "methods/registry.h"
#include "methods/scorers/recency.h"
#include "session/full_plan.h"

namespace kvsift {
namespace {

constexpr size_t kMaxQuestionTokens = 4096;
constexpr size_t kDefaultChunk = 512;
constexpr size_t kAnswerRoom = 256;
constexpr size_t kMaxEndlessStride = 512;

/// Longer passes are faster, and shorter ones need smaller rings.
constexpr size_t kRecordStep = 256;
constexpr size_t kShortRecordStep = 64;

class NoPlaces final : public Budget {
 public:
  void Allot(std::span<const Ranking> /*heads*/, const Cut& /*cut*/, std::span<size_t> counts) const override {
    std::ranges::fill(counts, 0);
  }
};

int SizesGiven(const Compression& compression) {
  return int{compression.ratio.has_value()} + int{compression.budget.has_value()} +
         int{compression.kv_memory.has_value()};
}

Expression MethodExpression(const Compression& compression) {
  if (!compression.method.empty()) return ParseExpression(compression.method);
  return ParseExpression(compression.endless && !compression.ratio ? kEvictingMethod : kDefaultMethod);
}

void ResolveShape(Plan& plan, size_t record_step) {
  const ModelFacts& model = plan.engine().facts();
  const Method& method = plan.method;
  const bool moves_keys = method.Renumbers() || plan.is_endless();
  const MergePolicy* merge_policy = method.At(Moment::kDecoding).merge_policy.get();
  plan.record_step = std::max(record_step, model.image_block);
  CacheShape& shape = plan.shape = {
      .layers = model.layers,
      .key_type = plan.asked.key_type,
      .value_type = plan.asked.value_type,
      .query_ring = method.needs.queries,
      .has_notes = method.needs.mass != MassOf::kNone || method.StoresScores(),
      .ropes = model.ropes,
      .has_moves = moves_keys && IsQuantized(plan.asked.key_type),
      .has_residuals = merge_policy != nullptr && merge_policy->adds_to_values && IsQuantized(plan.asked.value_type),
      .bounded = model.bounded};
  for (const auto& recorder : method.needs.recorders) {
    if (recorder->reads_queries) shape.query_ring = std::max(shape.query_ring, recorder->lag + plan.record_step);
    if (recorder->reads_inputs) shape.input_ring = std::max(shape.input_ring, recorder->lag + plan.record_step);
  }
}

void RequireSuitsModel(const Plan& plan) {
  const CacheShape& shape = plan.shape;
  if (plan.method.Renumbers() && shape.ropes.empty())
    throw InputError(
        Cat(plan.name, " moves keys to new positions, which needs a model with plain RoPE. ", kAdviceWithoutRope));
  for (size_t index = 0; index < shape.stored_layers(); ++index) {
    const LayerShape& layer = shape.layer(index);
    const bool narrows = index < shape.layers.size() && plan.method.NarrowsKeys();
    if (layer.device != nullptr) layer.device->RequireStorable(shape.layout(index), narrows);
    if (narrows && layer.is_latent)
      throw InputError(Cat(plan.name, " cannot narrow keys that hold the values too, as latent ones do."));
  }
  for (const size_t layer : plan.method.protection.layers) {
    // A default may skip two layers even of a model with one.
    if (layer < std::max<size_t>(shape.layers.size(), 2)) continue;
    throw InputError(Cat(Quote(plan.asked.method), " skips layer ", layer, ", but the model's layers are 0 to ",
                         shape.layers.size() - 1, "."));
  }
}

/// Divides the entries that fit in a byte limit between the budget and the room above it.
void FitToBytes(size_t limit, std::optional<size_t> chunk, Plan& plan) {
  // A fork copies the last page of every head, and renumbering may copy the first.
  const size_t copies = (plan.method.Renumbers() || plan.is_endless() ? 2 : 1) * kPageEntries;
  const auto bytes_for = [&](size_t entries) { return plan.BytesFor(entries + copies, kMaxTokens, true); };
  const auto room_in = [&](size_t entries) {
    return std::max(std::min(kAnswerRoom, entries / 2), chunk.value_or(std::min(entries / 4, kDefaultChunk)));
  };
  const auto is_too_few = [&](size_t entries) {
    return SaturatingSub(entries, room_in(entries)) < plan.ProtectedEntries(0);
  };
  const auto sizes = std::views::iota(uint32_t{1}, uint32_t{2 * kMaxCount});
  const size_t entries = *std::ranges::partition_point(sizes, [&](size_t n) { return bytes_for(n) <= limit; }) - 1;
  if (is_too_few(entries)) {
    throw InputError(Cat("--kv-memory ", FormatBytes(limit), " is too little memory: ", plan.name, " needs more than ",
                         FormatBytes(bytes_for(*std::ranges::partition_point(sizes, is_too_few))), " on this model",
                         chunk ? " with this --chunk." : "."));
  }
  plan.answer_room = room_in(entries);
  plan.budget = entries - plan.answer_room;
  plan.chunk = chunk.value_or(std::max<size_t>(plan.answer_room, 1));
}

/// A chunk's replay takes as much room as the chunk, so the two share the room of one.
void ShareChunkWithReplay(Plan& plan) {
  if (!plan.Rereads() || plan.chunk == 0) return;
  if (plan.budget) {
    // A byte limit has counted the rest already.
    const size_t rings = plan.ReplayRingBytes() * kPageEntries / plan.shape.page_row_bytes();
    const size_t room = SaturatingSub(plan.chunk, plan.asked.budget ? kReplayPromptRoom + rings : 0);
    plan.chunk = std::max<size_t>({room / 2, plan.chunk / 4, 1});
  }
  // A tiny chunk would make pieces that are mostly the request to repeat them.
  plan.replay_piece =
      std::max(plan.chunk, plan.asked.kv_memory ? SaturatingSub(plan.answer_room, plan.chunk) : kLeastReplay);
}

/// Turns the size that was asked for into a ratio or a budget, a chunk and an interval.
void ResolveSize(Plan& plan) {
  const Compression& asked = plan.asked;
  const Schedule& schedule = plan.method.schedule;
  const std::optional<size_t> chunk = schedule.is_one_shot ? 0 : asked.chunk;
  plan.byte_limit = asked.kv_memory.value_or(PagePool::kNoLimit);
  if (!plan.method.scorer) return;
  if (asked.kv_memory) {
    FitToBytes(*asked.kv_memory, chunk, plan);
  } else if (asked.budget) {
    plan.budget = asked.budget;
    plan.chunk = chunk.value_or(kDefaultChunk);
    plan.answer_room = std::max(plan.chunk, kAnswerRoom);
  } else {
    if (const double ratio = asked.ratio.value_or(schedule.own_ratio.value_or(schedule.default_ratio)); ratio > 0)
      plan.ratio = ratio;
    plan.chunk = chunk.value_or(schedule.default_chunk);
  }
  ShareChunkWithReplay(plan);
  plan.interval = plan.IntervalFor(plan.budget.value_or(0));
  plan.round_room = std::max(plan.chunk, asked.kv_memory ? plan.interval : kRoundRoom);
  plan.RequireRoomFor(0);
}

Plan PlanAsNamed(const Model& model, const Compression& compression, bool may_read_files, const Ledger* ledger) {
  const Expression expression = MethodExpression(compression);
  Plan plan{.model = model, .asked = compression, .name = ToString(expression)};
  ModelFacts facts = model.engine().facts();
  facts.on_side_file = [&](const std::string& path) {
    if (!may_read_files) throw InputError("a request may not name a side file; only --method may.");
    plan.side_files += DigestOfFiles(path);
  };
  Method& method = plan.method = BuildMethod(expression, compression.compat, &facts);
  plan.conventions = {.min_tokens = compression.min_tokens};
  if (compression.compat == Compat::kKvpress) {
    plan.conventions = {.holds_pins = false,
                        .evens_out_work = false,
                        .spreads_cuts = false,
                        .rounds_like_kvpress = true,
                        .question_gap = method.Renumbers() ? 0U : 1U};
    method.schedule.default_ratio = 0;
  }
  if (compression.ratio == 0) {
    method.gate = nullptr;
    method.schedule.has_own_rule = false;
  }
  const bool is_bounded = compression.budget || compression.kv_memory;
  if (compression.endless && is_bounded && method.Forgets() && !facts.ropes.empty())
    plan.endless_stride = std::max(std::clamp<size_t>(plan.context() / 8, 1, kMaxEndlessStride), facts.image_block);
  ResolveShape(plan, is_bounded || method.schedule.decode != DecodeRule::kAppend ? kShortRecordStep : kRecordStep);
  RequireSuitsModel(plan);
  ResolveFullCache(plan, ledger);
  ResolveSize(plan);
  return plan;
}

}  // namespace

const char* CacheTypeName(CacheType type) {
  return std::array{"f16", "f32", "q8_0", "q4_0"}.at(static_cast<size_t>(type));
}

void Compression::Validate() const { CheckedMethod(*this); }

bool Compression::CanBeEndless() const {
  if (method.empty()) return !ratio;
  const Method named = CheckedMethod(*this);
  return (budget || kv_memory) && named.Forgets();
}

Method CheckedMethod(const Compression& asked) {
  if (SizesGiven(asked) > 1) throw InputError("give only one of --ratio, --budget and --kv-memory.");
  const bool ratio_is_valid = !asked.ratio || (*asked.ratio >= 0 && *asked.ratio < 1);
  if (!ratio_is_valid)
    throw InputError(Cat("--ratio is the fraction removed, at least 0 and below 1, got ", *asked.ratio, "."));
  if (asked.budget && (*asked.budget < 1 || *asked.budget > kMaxCount))
    throw InputError(Cat("--budget must be from 1 to ", kMaxCount, " entries, got ", *asked.budget, "."));
  if (asked.chunk > kMaxCount) throw InputError(Cat("--chunk must be at most ", kMaxCount, " tokens."));
  if (asked.spill_dir.find('\0') != std::string::npos) throw InputError("--spill-dir cannot hold a NUL.");
  Method method = BuildMethod(MethodExpression(asked), asked.compat);
  if ((method.schedule.own_ratio || !method.schedule.takes_size) && SizesGiven(asked) > 0)
    throw InputError(Cat("the parameters of ", Quote(asked.method),
                         " set a size already: give no --ratio, --budget or --kv-memory with it."));
  if (method.skim && (asked.ratio || asked.budget || method.schedule.own_ratio))
    throw InputError(
        "skim takes no --ratio or --budget. To have an answer see more, give --method 'skim(room=2048, cutoff=0)'.");
  if (method.NarrowsKeys() && (asked.budget || asked.kv_memory))
    throw InputError(
        Cat(Quote(asked.method),
            " narrows the keys once, after the whole prompt, so it cannot hold a --budget or --kv-memory."));
  return method;
}

std::optional<SkimRules> TakeSkimRules(Compression& compression) {
  const std::optional<SkimRules> rules = CheckedMethod(compression).skim;
  if (rules) compression.method = kDefaultMethod;
  return rules;
}

bool Compression::Skims() const { return CheckedMethod(*this).skim.has_value(); }

Plan MakePlan(const Model& model, const Compression& compression, bool may_read_files, const Ledger* ledger) try {
  if (CheckedMethod(compression).skim)
    throw InputError(
        "skim needs a document and a question, as `kvsift ask` and `kvsift chat` have. Use another --method.");
  Compression sized = compression;
  // Nothing is evicted then until the context is nearly full.
  if (sized.endless && sized.method.empty() && SizesGiven(sized) == 0) sized.budget = model.info().context;
  return PlanAsNamed(model, sized, may_read_files, ledger);
} catch (const DiskError& error) {
  throw InputError(error.what());
}

Plan PlanForQuestion(Plan plan, size_t tokens) {
  if (tokens == 0) throw InputError(Cat(plan.name, " compresses for a question, and there is none."));
  if (tokens > kMaxQuestionTokens)
    throw InputError(Cat(plan.name, " takes a question of at most ", kMaxQuestionTokens, " tokens, got ", tokens, "."));
  plan.question_tokens = plan.method.protection.recent = plan.method.needs.queries = plan.shape.query_ring = tokens;
  ResolveSize(plan);
  return plan;
}

Plan PlanForAnswer(Plan plan, size_t entries) {
  const size_t room = std::max(SaturatingSub(plan.budget.value_or(0) + plan.answer_room, entries), kLeastAnswerRoom);
  plan.answer_start = entries;
  plan.chunk = 0;
  plan.round_room = plan.interval = std::min(plan.AnswerInterval(entries + room), room / 4);
  plan.budget = entries + room - plan.interval;
  // With no places to give, every head keeps just what is protected, however ragged the document left it.
  plan.method = {.scorer = std::make_shared<Recency>(),
                 .budget = std::make_shared<NoPlaces>(),
                 .protection = {.recent = room - plan.interval}};
  return plan;
}

Plan SharedPlan(std::span<const Plan> plans) {
  Plan shared{.model = plans[0].model, .asked = plans[0].asked, .name = "none", .conventions = plans[0].conventions};
  // So that it records while it reads, and keeps its rings afterwards.
  shared.method.schedule.waits_for_decode = true;
  for (const Plan& plan : plans) {
    const Needs& needs = plan.method.needs;
    shared.method.needs.Add(
        {needs.queries, needs.mass == MassOf::kAllQueries ? needs.mass : MassOf::kNone, needs.recorders});
  }
  ResolveShape(shared, kRecordStep);
  shared.shape.has_notes = std::ranges::any_of(plans, [](const Plan& plan) { return plan.shape.has_notes; });
  return shared;
}

}  // namespace kvsift

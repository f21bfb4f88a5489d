#include "store/cache_file.h"

#include <utility>

#include <ranges>

#include "base/files.h"
#include "base/json.h"
#include "cache/full/full_sections.h"
#include "cache/paged_head_file.h"
#include "methods/advice.h"
#include "platform/unnamed_file.h"
#include "session/planner.h"
#include "session/residency.h"
#include "store/version1.h"

namespace kvsift {
namespace {

constexpr size_t kHeaderDepth = 4;
constexpr size_t kMaxLayersOrHeads = 1024;

size_t CountOf(const Json& json) {
  RequireSound(json.is_number_unsigned(), "a count in its header");
  return json;
}

std::optional<size_t> OptionalCount(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(CountOf(json));
}

CacheType TypeNamed(const std::string& name) {
  for (const CacheType type : kCacheTypes) {
    if (name == CacheTypeName(type)) return type;
  }
  throw DamagedData(Cat("it has the unknown cache type ", Quote(name)));
}

Json CompressionJson(const Plan& plan) {
  const Compression& asked = plan.asked;
  return {{"method", plan.name},
          {"ratio", OrNull(asked.ratio)},
          {"budget", OrNull(asked.budget)},
          {"kv_memory", OrNull(asked.kv_memory)},
          {"chunk", OrNull(asked.chunk)},
          {"min_tokens", asked.min_tokens},
          {"kvpress", asked.compat == Compat::kKvpress},
          {"key_type", CacheTypeName(asked.key_type)},
          {"value_type", CacheTypeName(asked.value_type)},
          {"replay_prefix", OrNull(asked.replay_prefix)},
          {"endless", plan.is_endless()}};
}

Compression ParseCompression(const Json& json) {
  Compression compression{.method = json.at("method"),
                          .budget = OptionalCount(json.at("budget")),
                          .kv_memory = OptionalCount(json.at("kv_memory")),
                          .chunk = OptionalCount(json.at("chunk")),
                          .min_tokens = CountOf(json.at("min_tokens")),
                          .compat = json.at("kvpress").get<bool>() ? Compat::kKvpress : Compat::kNone,
                          .key_type = TypeNamed(json.at("key_type")),
                          .value_type = TypeNamed(json.at("value_type")),
                          .endless = json.at("endless")};
  if (!json.at("ratio").is_null()) compression.ratio = json["ratio"].get<double>();
  if (json.at("replay_prefix").is_null()) return compression;
  std::vector<Token>& prefix = compression.replay_prefix.emplace();
  for (const Json& token : json["replay_prefix"]) prefix.push_back(static_cast<Token>(CountOf(token)));
  return compression;
}

Json HeaderOf(const Sequence& sequence, const CacheLabel& label) {
  const Model& model = sequence.plan->model;
  std::vector<size_t> kv_heads;
  for (const LayerShape& layer : sequence.plan->shape.layers) kv_heads.push_back(layer.kv_heads);
  Json pages = Json::array();
  for (size_t layer = 0; layer < sequence.plan->shape.stored_layers(); ++layer) {
    const PageLayout page = sequence.plan->shape.layout(layer);
    pages.push_back({{"bytes", page.bytes()},
                     {"key_size", page.key_size},
                     {"value_size", page.value_size},
                     {"keys_at", page.keys().offset},
                     {"values_at", page.values().offset}});
  }
  CacheStats stats = sequence.Stats();
  // Its working set is not saved, and every entry is.
  if (sequence.plan->IsLossless()) {
    stats.entries_mean = static_cast<double>(stats.tokens_seen);
    stats.ratio = 0;
  }
  return {{"kind", label.kind},
          {"model",
           {{"name", model.info().name},
            {"architecture", model.info().architecture},
            {"fingerprint", model.engine().fingerprint()},
            {"rope", model.engine().rope_settings()},
            {"kv_heads", kv_heads}}},
          {"compression", CompressionJson(*sequence.plan)},
          {"pages", pages},
          {"question_tokens", sequence.plan->question_tokens},
          {"cache",
           {{"tokens_seen", stats.tokens_seen},
            {"entries_mean", stats.entries_mean},
            {"ratio", stats.ratio},
            {"bytes", stats.bytes},
            {"full_bytes", stats.full_bytes},
            {"context_used", stats.context_used},
            {"saw_question", stats.saw_question},
            {"lazy_layers", stats.lazy_layers},
            {"streaming_heads", stats.streaming_heads},
            {"exact", stats.exact},
            {"disk_bytes", stats.disk_bytes}}},
          {"rewind_limit", sequence.RewindLimit()},
          {"has_logits", !sequence.logits.empty()},
          {"scope", label.scope},
          {"name", label.name},
          {"note", label.note}};
}

CacheStats ParseStats(const Json& json, const std::string& method) {
  CacheStats stats{.method = method,
                   .tokens_seen = CountOf(json.at("tokens_seen")),
                   .entries_mean = json.at("entries_mean"),
                   .ratio = json.at("ratio"),
                   .bytes = CountOf(json.at("bytes")),
                   .peak_bytes = CountOf(json.at("bytes")),
                   .full_bytes = CountOf(json.at("full_bytes")),
                   .context_used = CountOf(json.at("context_used")),
                   .saw_question = json.at("saw_question"),
                   .streaming_heads = CountOf(json.at("streaming_heads"))};
  stats.exact = json.value("exact", method == kWholeMethod);
  stats.disk_bytes = CountOf(json.value("disk_bytes", Json(0U)));
  for (const Json& layer : json.at("lazy_layers")) stats.lazy_layers.push_back(CountOf(layer));
  RequireSound(stats.entries_mean >= 0 && stats.entries_mean <= static_cast<double>(stats.tokens_seen), "its size");
  return stats;
}

}  // namespace

void WriteCacheFile(std::FILE* file, const Sequence& sequence, const CacheLabel& label, bool with_full) {
  std::vector<uint16_t> lengths;
  std::string text;
  for (const std::string& piece : sequence.Pieces()) {
    lengths.push_back(static_cast<uint16_t>(piece.size()));
    text.append(piece, 0, lengths.back());
  }
  WriteContainer(file, [&](SectionWriter& out) {
    Json header = HeaderOf(sequence, label);
    if (!with_full && sequence.cache.full().size() > 0) header["in_segments"] = true;
    out.Array("header", DumpJson(header));
    out.Array("pieces.lengths", lengths);
    out.Array("pieces.text", text);
    sequence.Save(out);
    if (with_full) SaveFullSections(out, sequence.cache);
  });
}

std::shared_ptr<std::FILE> WriteUnnamedCacheFile(const std::string& folder, const Sequence& sequence,
                                                 const CacheLabel& label, bool with_full) try {
  std::shared_ptr<std::FILE> file = UnnamedFile(folder);
  WriteCacheFile(file.get(), sequence, label, with_full);
  return file;
} catch (const std::system_error& error) {
  FailOnDisk(Cat("write in ", Quote(folder)), error.code().value());
}

std::string CacheIdentity(const Plan& plan) {
  Json compression = CompressionJson(plan);
  // A full cache is the same at any size.
  if (plan.IsLossless())
    compression = {plan.is_approximate ? plan.name : "", compression["key_type"], compression["value_type"]};
  return DumpJson(Json::array({plan.engine().fingerprint(), plan.engine().rope_settings(), compression})) +
         plan.side_files;
}

CacheFileInfo InspectCacheFile(const std::string& path) { return CacheFile(path).Describe(); }

CacheFile::CacheFile(const std::string& path, Checks checks)
    : CacheFile(OpenForReading(path, "cache file"), path, checks) {}

CacheFile::CacheFile(std::shared_ptr<std::FILE> file, std::string_view name, Checks checks)
    : file_(std::move(file)), name_(Quote(name)), container_(file_.get(), name_, checks) {
  try {
    ParseHeader();
  } catch (const Json::exception&) {
    throw DamagedData(Cat(name_, " is damaged: its header is not what kvsift writes."));
  } catch (const InputError& error) {
    throw DamagedData(Cat(name_, " is damaged: ", error.what(), "."));
  }
}

void CacheFile::ParseHeader() {
  info_.version = container_.version();
  info_.file_bytes = container_.bytes();
  const Json header = ParseJson(container_.sections().Text("header"), kHeaderDepth);
  label_ = {header.at("kind"), header.at("scope"), header.at("name"), header.at("note")};
  const Json& model = header.at("model");
  info_.kind = label_.kind;
  info_.model_name = model.at("name");
  info_.architecture = model.at("architecture");
  info_.fingerprint = model.at("fingerprint");
  info_.rope = model.at("rope");
  for (const Json& heads : model.at("kv_heads")) kv_heads_.push_back(CountOf(heads));
  // An empty head has no section, so nothing else bounds their number.
  RequireSound(!kv_heads_.empty() && kv_heads_.size() <= kMaxLayersOrHeads && std::ranges::min(kv_heads_) > 0 &&
                   std::ranges::max(kv_heads_) <= kMaxLayersOrHeads,
               "the heads' count");
  info_.compression = ParseCompression(header.at("compression"));
  info_.stats = ParseStats(header.at("cache"), info_.compression.method);
  question_tokens_ = CountOf(header.at("question_tokens"));
  rewind_limit_ = CountOf(header.at("rewind_limit"));
  RequireSound(rewind_limit_ <= info_.stats.tokens_seen, "the last cut");
  has_logits_ = header.at("has_logits");
  lacks_full_ = header.value("in_segments", false);
}

template <typename Read>
auto CacheFile::ReadSections(const CacheShape* shape, const Read& read) const {
  try {
    return info_.version == 1 ? read(SectionsOfVersion1(container_, kv_heads_, shape)) : read(container_.sections());
  } catch (const DamagedData& error) {
    throw DamagedData(Cat(name_, " is damaged: ", error.what(), "."));
  }
}

SavedText CacheFile::TextIn(const SectionReader& in, const Model* model) const {
  SavedText text = ImageParts::Load(in, model != nullptr ? std::optional(model->engine().input_width()) : std::nullopt);
  RequireSound(text.tokens.size() == info_.stats.tokens_seen, "the tokens' count");
  for (const Token token : text.tokens)
    RequireSound(model == nullptr || std::cmp_less(token, model->info().vocabulary), "a token");
  return text;
}

Ending CacheFile::ending() const {
  if (info_.stats.saw_question)
    throw InputError(Cat(name_, " was compressed for one question, and can answer no other. Use another --method."));
  if (label_.kind == kDocumentKind) return Ending::kUserText;
  return label_.kind == "session" ? Ending::kPlainText : Ending::kReply;
}

Layout CacheFile::LayoutAs(const std::string& name) const {
  const size_t tokens = info_.stats.tokens_seen;
  if (Layout layout = LayoutInNote(label_.note, tokens); !layout.empty()) return layout;
  return ReadSections(nullptr, [&](const SectionReader& in) {
    return Layout{{name, std::min<size_t>(tokens, in.Number("text_start", kMaxTokens)), tokens}};
  });
}

void CacheFile::RequireMadeBy(const Model& model) const {
  if (!model.engine().HasFingerprint(info_.fingerprint)) {
    throw InputError(Cat(name_, " was made with another model, quantisation or LoRA adapter: ", Quote(info_.model_name),
                         " with fingerprint ", Quote(info_.fingerprint), ". This one has ",
                         model.engine().fingerprint(CoverageOf(info_.fingerprint)), "."));
  }
  if (info_.rope != model.engine().rope_settings()) {
    throw InputError(Cat(name_, " was made with other RoPE settings than this model has: ", DumpJson(info_.rope),
                         model.info().architecture == "phi3" ? ". Its long RoPE depends on -c." : "."));
  }
  if (info_.stats.context_used > model.info().context) {
    throw InputError(Cat(name_, " takes ", info_.stats.context_used, " positions, which is more than the context of ",
                         model.info().context, ". Raise -c."));
  }
}

CacheFileInfo CacheFile::Describe() const {
  return ReadSections(nullptr, [&](const SectionReader& in) {
    CacheFileInfo info = info_;
    info.tiles = TextIn(in, nullptr).images.tiles();
    const std::string text = in.Text("pieces.text");
    for (size_t at = 0; const size_t length : in.Array<uint16_t>("pieces.lengths", info.stats.tokens_seen)) {
      RequireSound(length <= text.size() - at, "a token's length");
      info.pieces.push_back(text.substr(std::exchange(at, at + length), length));
    }
    for (const size_t heads : kv_heads_) {
      auto& layer = info.kept.emplace_back();
      while (layer.size() < heads)
        layer.push_back(LoadSources(in, HeadName(info.kept.size() - 1, layer.size()), info.pieces.size()));
    }
    // A cache that is all on disk is shown as holding every token, which it does.
    auto heads = info.kept | std::views::join;
    if ((HasFullSections(in) || lacks_full_) && std::ranges::all_of(heads, &Slots::empty))
      std::ranges::fill(heads, SlotsIn({0, info.pieces.size()}));
    return info;
  });
}

SavedText CacheFile::Text(const Model& model) const {
  RequireMadeBy(model);
  return ReadSections(nullptr, [&](const SectionReader& in) { return TextIn(in, &model); });
}

Sequence CacheFile::Load(const Model& model, const Compression& room) const {
  RequireMadeBy(model);
  Compression compression = info_.compression;
  compression.spill_dir = room.spill_dir;
  compression.spill_size = room.spill_size;
  if ((room.ratio || room.budget || room.kv_memory) && CheckedMethod(compression).recall) {
    compression.ratio = room.ratio;
    compression.budget = room.budget;
    compression.kv_memory = room.kv_memory;
  }
  Sequence sequence = Load(MakePlan(model, compression), nullptr);
  Residency(sequence).LoadIfItFits();
  return sequence;
}

Sequence CacheFile::Load(Plan plan, std::shared_ptr<Ledger> ledger, std::vector<Extent> extents) const {
  RequireMadeBy(plan.model);
  if (lacks_full_ && extents.empty())
    throw InputError(Cat(name_, " is only a part of a cache. Give its folder as --cache-dir."));
  if (plan.TakesQuestion() && question_tokens_ > 0) plan = PlanForQuestion(plan, question_tokens_);
  return ReadSections(&plan.shape, [&](const SectionReader& in) {
    Sequence sequence(plan, ledger);
    sequence.Load(in, TextIn(in, &plan.model), name_, extents);
    RequireSound(sequence.RewindLimit() <= rewind_limit_ && sequence.logits.empty() != has_logits_, "its header");
    return sequence;
  });
}

}  // namespace kvsift

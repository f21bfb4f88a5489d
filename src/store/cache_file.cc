#include "store/cache_file.h"

#include <array>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/digest.h"
#include "base/files.h"
#include "base/json.h"
#include "base/strings.h"
#include "runtime/engine.h"

namespace kvsift {
namespace {

constexpr std::array<char, 8> kMagic = {'K', 'V', 'S', 'I', 'F', 'T', '\r', '\n'};
constexpr size_t kHeaderDepth = 4;

struct Preamble {
  std::array<char, 8> magic = kMagic;
  uint64_t version = kCacheFileVersion;
  uint64_t file_bytes = 0;
  uint64_t checksum = 0;  // Of all that follows.
};

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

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

Json CompressionJson(const Policy& policy) {
  const Compression& asked = policy.asked;
  return {{"method", policy.name},
          {"ratio", OrNull(asked.ratio)},
          {"budget", OrNull(asked.budget)},
          {"kv_memory", OrNull(asked.kv_memory)},
          {"chunk", OrNull(asked.chunk)},
          {"min_tokens", asked.min_tokens},
          {"kvpress", asked.compat == Compat::kKvpress},
          {"key_type", CacheTypeName(asked.key_type)},
          {"value_type", CacheTypeName(asked.value_type)},
          {"replay_prefix", OrNull(asked.replay_prefix)},
          {"endless", policy.is_endless}};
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
  const Model& model = sequence.model();
  std::vector<size_t> kv_heads;
  for (const LayerShape& layer : sequence.cache().shape().layers) kv_heads.push_back(layer.kv_heads);
  const CacheStats stats = sequence.Stats();
  return {{"kind", label.kind},
          {"model",
           {{"name", model.info().name},
            {"architecture", model.info().architecture},
            {"fingerprint", model.engine().fingerprint()},
            {"rope", model.engine().rope_settings()},
            {"kv_heads", kv_heads}}},
          {"compression", CompressionJson(sequence.policy())},
          {"question_tokens", sequence.policy().question_tokens},
          {"cache",
           {{"tokens_seen", stats.tokens_seen},
            {"entries_mean", stats.entries_mean},
            {"ratio", stats.ratio},
            {"bytes", stats.bytes},
            {"full_bytes", stats.full_bytes},
            {"context_used", stats.context_used},
            {"saw_question", stats.saw_question},
            {"lazy_layers", stats.lazy_layers},
            {"streaming_heads", stats.streaming_heads}}},
          {"rewind_limit", sequence.RewindLimit()},
          {"has_logits", !sequence.logits().empty()},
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
  for (const Json& layer : json.at("lazy_layers")) stats.lazy_layers.push_back(CountOf(layer));
  RequireSound(stats.entries_mean >= 0 && stats.entries_mean <= static_cast<double>(stats.tokens_seen), "its size");
  return stats;
}

void WriteSealed(std::FILE* file, const Json& header, const std::function<void(const ByteWriter&)>& write_body) {
  const ByteWriter out(file);
  Preamble preamble;
  out.Bytes(&preamble, sizeof preamble);
  out.Array(DumpJson(header));
  write_body(out);
  out.Flush();
  preamble.file_bytes = FileSize(file);
  preamble.checksum = Checksum({file, sizeof preamble, preamble.file_bytes});
  if (std::fseek(file, 0, SEEK_SET) != 0) throw std::system_error(errno, std::generic_category());
  out.Bytes(&preamble, sizeof preamble);
  out.Flush();
}

}  // namespace

void WriteCacheFile(std::FILE* file, const Sequence& sequence, const CacheLabel& label) {
  std::vector<uint16_t> lengths;
  std::string text;
  for (const std::string& piece : sequence.Pieces()) {
    lengths.push_back(static_cast<uint16_t>(piece.size()));
    text.append(piece, 0, lengths.back());
  }
  WriteSealed(file, HeaderOf(sequence, label), [&](const ByteWriter& out) {
    out.Array(lengths);
    out.Array(text);
    sequence.Save(out);
  });
}

std::string CacheIdentity(const Model& model, const Policy& policy) {
  return DumpJson(Json::array({model.engine().fingerprint(), model.engine().rope_settings(), CompressionJson(policy)}));
}

CacheFile::CacheFile(const std::string& path) : CacheFile(OpenForReading(path, "cache file"), path) {}

CacheFile::CacheFile(std::shared_ptr<std::FILE> file, std::string_view name)
    : file_(std::move(file)), name_(Quote(name)) {
  CheckPreamble();
  try {
    ParseHeader();
  } catch (const Json::exception&) {
    throw DamagedData(Cat(name_, " is damaged: its header is not what kvsift writes."));
  } catch (const InputError& error) {
    throw DamagedData(Cat(name_, " is damaged: ", error.what(), "."));
  }
}

void CacheFile::CheckPreamble() {
  const size_t size = FileSize(file_.get());
  Preamble preamble;
  ByteReader(file_.get(), 0, size).Bytes(&preamble, std::min(size, sizeof preamble));
  if (preamble.magic != kMagic) throw DamagedData(Cat(name_, " is not a kvsift cache file."));
  if (size < sizeof preamble) throw DamagedData(Cat(name_, " is cut off: it has only ", size, " bytes."));
  if (preamble.version > kCacheFileVersion) {
    throw InputError(Cat(name_, " has format version ", preamble.version, ", which is newer than this kvsift's ",
                         kCacheFileVersion, ". Upgrade kvsift."));
  }
  if (size < preamble.file_bytes) {
    throw DamagedData(Cat(name_, " is cut off: it has ", size, " of its ", preamble.file_bytes, " bytes."));
  }
  if (size > preamble.file_bytes) throw DamagedData(Cat(name_, " is damaged: it has bytes past its end."));
  if (preamble.version == 0 || preamble.checksum != Checksum({file_.get(), sizeof preamble, size})) {
    throw DamagedData(Cat(name_, " is damaged: its checksum does not match."));
  }
  info_.version = preamble.version;
  info_.file_bytes = size;
}

void CacheFile::ParseHeader() {
  ByteReader in(file_.get(), sizeof(Preamble), info_.file_bytes);
  header_ = in.Text("its header's length");
  body_offset_ = info_.file_bytes - in.remaining();
  const Json header = ParseJson(header_, kHeaderDepth);
  label_ = {header.at("kind"), header.at("scope"), header.at("name"), header.at("note")};
  const Json& model = header.at("model");
  info_.kind = label_.kind;
  info_.model_name = model.at("name");
  info_.architecture = model.at("architecture");
  info_.fingerprint = model.at("fingerprint");
  info_.rope = model.at("rope");
  for (const Json& heads : model.at("kv_heads")) kv_heads_.push_back(CountOf(heads));
  RequireSound(!kv_heads_.empty() && std::ranges::count(kv_heads_, 0) == 0, "the heads' count");
  info_.compression = ParseCompression(header.at("compression"));
  info_.stats = ParseStats(header.at("cache"), info_.compression.method);
  question_tokens_ = CountOf(header.at("question_tokens"));
  rewind_limit_ = CountOf(header.at("rewind_limit"));
  RequireSound(rewind_limit_ <= info_.stats.tokens_seen, "the last cut");
  has_logits_ = header.at("has_logits");
}

void CacheFile::ReadBody(const std::function<void(ByteReader&)>& read, std::vector<std::string>* pieces) const {
  try {
    ByteReader in(file_.get(), body_offset_, info_.file_bytes);
    const std::vector<uint16_t> lengths = in.Array<uint16_t>("the tokens' count");
    RequireSound(lengths.size() == info_.stats.tokens_seen, "the tokens' count");
    const std::string text = in.Text("the text's length");
    size_t at = 0;
    for (const size_t length : lengths) {
      RequireSound(length <= text.size() - at, "a token's length");
      if (pieces != nullptr) pieces->push_back(text.substr(at, length));
      at += length;
    }
    read(in);
  } catch (const DamagedData& error) {
    throw DamagedData(Cat(name_, " is damaged: ", error.what(), "."));
  }
}

void CacheFile::RequireMadeBy(const Model& model) const {
  if (info_.fingerprint != model.engine().fingerprint()) {
    throw InputError(Cat(name_, " was made with another model, quantisation or LoRA adapter: ", Quote(info_.model_name),
                         " with fingerprint ", Quote(info_.fingerprint), ". This one has ",
                         model.engine().fingerprint(), "."));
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
  CacheFileInfo info = info_;
  ReadBody(
      [&](ByteReader& in) {
        Sequence::Contents contents = Sequence::LoadContents(in, nullptr);
        RequireSound(contents.tokens.size() == info.pieces.size(), "the tokens' count");
        info.tiles = std::move(contents.tiles);
        for (const size_t heads : kv_heads_) {
          auto& layer = info.kept.emplace_back();
          while (layer.size() < heads) layer.push_back(KvCache::LoadSources(in, info.pieces.size()));
        }
      },
      &info.pieces);
  return info;
}

Sequence::Contents CacheFile::Contents(const Model& model) const {
  RequireMadeBy(model);
  Sequence::Contents contents;
  ReadBody([&](ByteReader& in) {
    contents = Sequence::LoadContents(in, &model);
    RequireSound(contents.tokens.size() == info_.stats.tokens_seen, "the tokens' count");
  });
  return contents;
}

Sequence CacheFile::Load(const Model& model) const {
  RequireMadeBy(model);
  return Load(model, ResolvePolicy(info_.compression, model.engine().facts()), nullptr);
}

Sequence CacheFile::Load(const Model& model, Policy policy, std::shared_ptr<PagePool> pool) const {
  RequireMadeBy(model);
  if (policy.TakesQuestion() && question_tokens_ > 0) policy = policy.ForQuestion(question_tokens_);
  Sequence sequence(model, std::move(policy), std::move(pool));
  ReadBody([&](ByteReader& in) {
    sequence.Load(in);
    RequireSound(in.remaining() == 0 && sequence.tokens().size() == info_.stats.tokens_seen, "its length");
    RequireSound(sequence.RewindLimit() <= rewind_limit_ && sequence.logits().empty() != has_logits_, "its header");
  });
  return sequence;
}

void CacheFile::CopyTo(std::FILE* file, const std::string& note) const {
  Json header = Json::parse(header_);
  header["note"] = note;
  WriteSealed(file, header, [&](const ByteWriter& out) {
    ByteReader in(file_.get(), body_offset_, info_.file_bytes);
    in.CopyTo(out);
  });
}

}  // namespace kvsift
